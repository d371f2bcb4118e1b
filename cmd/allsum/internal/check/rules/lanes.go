package rules

// usualLanes learns how many lanes of PCIe or NVLink a kind of device usually has up.
// It counts the devices that have each number.
type usualLanes map[lanesKey]map[int]int

// A lanesKey is a kind of device in one slot of the hosts, or in any slot if that is "".
type lanesKey struct{ kind, slot string }

func (u usualLanes) add(kind, slot string, lanes int) {
	for _, key := range []lanesKey{{kind, slot}, {kind, ""}} {
		if u[key] == nil {
			u[key] = map[int]int{}
		}
		u[key][lanes]++
	}
}

// of returns the lanes that most such devices have in that slot, or else in any slot.
// A majority needs at least two devices. If there is none, it returns 0.
func (u usualLanes) of(kind, slot string) int {
	for _, key := range []lanesKey{{kind, slot}, {kind, ""}} {
		total := 0
		for _, devices := range u[key] {
			total += devices
		}
		for lanes, devices := range u[key] {
			if 2*devices > total && devices > 1 {
				return lanes
			}
		}
	}
	return 0
}

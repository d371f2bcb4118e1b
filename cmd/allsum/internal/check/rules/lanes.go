package rules

import "github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"

// usualLanes learns how many lanes of PCIe, or NVLinks, a kind of device has up. It
// counts the devices that have each number.
type usualLanes map[lanesKey]map[int]int

// A lanesKey is a kind of device in one slot of the hosts, or in any slot if that is anySlot.
type lanesKey struct{ kind, slot string }

const anySlot = ""

func (u usualLanes) add(kind, slot string, lanes int) {
	for _, key := range []lanesKey{{kind, slot}, {kind, anySlot}} {
		if u[key] == nil {
			u[key] = map[int]int{}
		}
		u[key][lanes]++
	}
}

// majority returns the lanes that most hosts have up in a slot. It needs at least two.
func (u usualLanes) majority(kind, slot string) (lanes int, exists bool) {
	counts := u[lanesKey{kind, slot}]
	total := 0
	for _, devices := range counts {
		total += devices
	}
	for lanes, devices := range counts {
		if 2*devices > total && devices > 1 {
			return lanes, true
		}
	}
	return 0, false
}

// highest returns the most lanes that any device has up in a slot.
func (u usualLanes) highest(kind, slot string) (most int) {
	for lanes := range u[lanesKey{kind, slot}] {
		most = max(most, lanes)
	}
	return most
}

// wantedPCIe returns how many PCIe lanes a device should have up: as many as most hosts have
// in that slot. Without such a majority, it is as many as the best of its kind, if the slot has
// those. A device's own maximum proves nothing, since a board need not wire all lanes.
func (u usualLanes) wantedPCIe(kind, slot string, own hostinfo.Lanes) int {
	if lanes, exists := u.majority(kind, slot); exists {
		return lanes
	}
	return min(u.highest(kind, anySlot), own.Of)
}

// slowerPCIe returns the symptom of a link that runs at an older generation of PCIe than both
// its ends have, and than the best of its kind does.
func slowerPCIe(own hostinfo.Generation, best int) string {
	want := min(best, own.Of)
	return textIf(own.Now < want, "runs at PCIe generation %d where others of its kind run at %d", own.Now, want)
}

const pcieFix = "compare LnkSta with LnkCap in `sudo lspci -vv`, also for the bridge above it; " +
	"reseat the card or its riser, or if the bridge's LnkCap is low, look at the slot's setting in the BIOS"

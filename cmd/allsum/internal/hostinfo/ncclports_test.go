package hostinfo

import (
	"net/netip"
	"strings"
	"testing"
)

func TestHCASelects(t *testing.T) {
	ports := []Port{{Device: "mlx5_1", Number: 1}, {Device: "mlx5_1", Number: 2}, {Device: "mlx5_10", Number: 1}}
	for list, want := range map[string]string{
		"":                  "mlx5_1:1 mlx5_1:2 mlx5_10:1",
		"mlx5_1":            "mlx5_1:1 mlx5_1:2 mlx5_10:1",
		"=mlx5_1":           "mlx5_1:1 mlx5_1:2",
		"^=mlx5_1:1":        "mlx5_1:2 mlx5_10:1",
		"^mlx5":             "",
		"mlx4,mlx5_1:2:0:1": "mlx5_1:2",
		"=mlx5_10::3,":      "mlx5_10:1",
	} {
		var got []string
		for _, p := range ports {
			if hcaSelects(list, p) {
				got = append(got, p.Name())
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q selects %q, want %q", list, got, want)
		}
	}
}

func TestChosenGID(t *testing.T) {
	var port Port // as on mlx5, which has each address twice
	for i, text := range []string{"", "169.254.0.7", "10.1.0.7", "fd00::7"} {
		addr, _ := netip.ParseAddr(text)
		port.GIDs = append(port.GIDs, GID{2 * i, 1, addr}, GID{2*i + 1, 2, addr})
	}
	for settings, want := range map[string]int{
		"":                      3,
		"GID_INDEX=9":           9,
		"GID_INDEX=-1":          3,
		"ROCE_VERSION_NUM=1":    2,
		"ADDR_RANGE=10.0.0.0/8": 5,
		"ADDR_RANGE=10.0.0.0":   3,
		"ADDR_RANGE=11.0.0.0/8": 0,
		"ADDR_RANGE=fd00::/8":   3,
		"ADDR_FAMILY=AF_INET6":  7,
		"GID_INDEX=0":           0,
	} {
		h := Host{Settings: map[string]string{}}
		for setting := range strings.FieldsSeq(settings) {
			name, value, _ := strings.Cut(setting, "=")
			h.Settings["NCCL_IB_"+name] = value
		}
		if got := h.ChosenGID(port); got != want {
			t.Errorf("%q gives %d, want %d", settings, got, want)
		}
	}
	old := Host{NCCL: &Library{Version: "2.20.5"}}
	if got := old.ChosenGID(port); got != 0 {
		t.Errorf("NCCL 2.20 takes %d, want 0", got)
	}
}

package hostinfo

import (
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

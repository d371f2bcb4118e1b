package launch

import (
	"slices"
	"testing"
)

func TestWhoIsAtFaultForAnUnreachedMaster(t *testing.T) {
	stuck := dialStatus{"x " + noAnswer}
	for _, c := range []struct {
		hosts, want []string
		approaches  map[int]dialStatus
	}{
		{[]string{"m", "a", "b"}, []string{"m"}, map[int]dialStatus{1: stuck, 2: stuck}},
		{[]string{"m", "a", "b"}, []string{"b"}, map[int]dialStatus{1: {}, 2: stuck}},
		{[]string{"m", "a"}, []string{"m", "a"}, map[int]dialStatus{1: stuck}},
		{[]string{"m", "a"}, nil, map[int]dialStatus{1: {}}},
	} {
		if f := unreached(c.hosts, c.approaches, 1); (f == nil) != (c.want == nil) || f != nil && !slices.Equal(f.Hosts, c.want) {
			t.Errorf("%v: got %+v, want %q", c.approaches, f, c.want)
		}
	}
}

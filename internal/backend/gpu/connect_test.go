package gpu

import (
	"slices"
	"strings"
	"testing"
)

func TestHostIDs(t *testing.T) {
	for _, test := range []struct {
		name    string
		ranks   []rankInfo
		want    []string
		refusal string // of the last rank
	}{
		{"a GPU each", []rankInfo{{GPU: "x", Process: "a"}, {GPU: "y", Process: "b"}}, []string{"", ""}, ""},
		{"a GPU each, in one process", []rankInfo{{GPU: "x", Process: "a"}, {GPU: "y", Process: "a"}}, []string{"", ""}, ""},
		{
			"only those that share a GPU",
			[]rankInfo{{GPU: "x", Process: "a"}, {GPU: "y", Process: "b"}, {GPU: "x", Process: "c"}},
			[]string{"allsum-a", "", "allsum-c"}, "",
		},
		{
			"a process has one id",
			[]rankInfo{{GPU: "y", Process: "a"}, {GPU: "x", Process: "a"}, {GPU: "x", Process: "b"}},
			[]string{"allsum-a", "allsum-a", "allsum-b"}, "",
		},
		{
			"the user's, or an earlier group's, stays",
			[]rankInfo{{GPU: "x", Process: "a", HostID: "mine"}, {GPU: "x", Process: "b", SettingsApplied: true}, {GPU: "x", Process: "c"}},
			[]string{"mine", "", "allsum-c"}, "",
		},
		{"one process", []rankInfo{{GPU: "x", Process: "a"}, {GPU: "x", Process: "a"}}, []string{"allsum-a", "allsum-a"}, "one process"},
		{
			"the user's are equal",
			[]rankInfo{{GPU: "x", Process: "a", HostID: "h"}, {GPU: "x", Process: "b", HostID: "h"}},
			[]string{"h", "h"}, "NCCL_HOSTID=h",
		},
		{"too late", []rankInfo{{GPU: "x", Process: "a", SettingsApplied: true}, {GPU: "x", Process: "b", SettingsApplied: true}}, []string{"", ""}, "earlier groups"},
	} {
		assignHostIDs(test.ranks)
		var got []string
		for rank, c := range test.ranks {
			got = append(got, c.HostID)
			err := checkSharing(test.ranks, rank)
			refused := test.refusal != "" && rank == len(test.ranks)-1
			if refused != (err != nil) || refused && !strings.Contains(err.Error(), test.refusal) {
				t.Errorf("%s: rank %d: checkSharing = %v", test.name, rank, err)
			}
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: host ids are %q, want %q", test.name, got, test.want)
		}
	}
}

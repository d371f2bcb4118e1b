package env

import (
	"slices"
	"strings"
	"testing"
)

var goodLists = map[string]string{
	"a":                       "a",
	"login,gpu-a[08-10,12],z": "login gpu-a08 gpu-a09 gpu-a10 gpu-a12 z",
	"r[1-2]n[01-02]":          "r1n01 r1n02 r2n01 r2n02",
	"tux[2,1-2]":              "tux2 tux1 tux2",
	"n[9-11]-ib":              "n9-ib n10-ib n11-ib",
	"n[099-100,7]":            "n099 n100 n7",
	"10.77.0.[1-2]":           "10.77.0.1 10.77.0.2",
	" a, b[1, 3]\nc,,":        "a b1 b3 c",
	"me@a,fd00::1":            "me@a fd00::1",
	"n[9223372036854775807]":  "n9223372036854775807",
}

func TestExpandHosts(t *testing.T) {
	for list, want := range goodLists {
		if got, err := ExpandHosts(list); !slices.Equal(got, strings.Fields(want)) || err != nil {
			t.Errorf("ExpandHosts(%q) = %q, %v; want %s", list, got, err, want)
		}
	}
	if got, err := ExpandHosts("r[1-1024]n[1-1024]"); len(got) != MaxSize || err != nil {
		t.Errorf("the longest list gave %d hosts, %v", len(got), err)
	}
}

func TestExpandHostsErrors(t *testing.T) {
	for _, c := range []struct{ list, want string }{
		{" , ", "no host"},
		{"a[1-2", "not closed"},
		{"a1-2]", `has no "["`},
		{"a[]", "not a number"},
		{"a[1,]", "not a number"},
		{"a[x]", "not a number"},
		{"a[1-2-3]", "not a number"},
		{"a[1[2]]", "not a number"},
		{"a[1-99999999999999999999]", "not a number"},
		{"a[3-1]", "backwards"},
		{"a\x00", "control character"},
		{"a[0-9223372036854775807,0-9223372036854775807]", "more than 1048576 hosts"},
		{"a" + strings.Repeat("[0-65535]", 4), "more than 1048576 hosts"},
		{"r[1-1024]n[1-1024],z", "more than 1048576 hosts"},
		{strings.Repeat("a", 250) + "[0001]", "longer than 253"},
		{strings.Repeat("a", 200) + "[1-1000000]", "expands to more than"},
		{strings.Repeat(" ", maxListLen) + "a", "list is longer"},
	} {
		var err error
		allocs := testing.AllocsPerRun(1, func() { _, err = ExpandHosts(c.list) })
		if err == nil || !strings.Contains(err.Error(), c.want) || allocs > 100 {
			t.Errorf("ExpandHosts(%.60q): %v after %v allocations; want a quick %q", c.list, err, allocs, c.want)
		}
	}
}

func FuzzExpandHosts(f *testing.F) {
	for list := range goodLists {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		_, count, err := parseHosts(list)
		if err != nil || count > 1000 {
			return
		}
		hosts, err := ExpandHosts(list)
		if err != nil || len(hosts) != count {
			t.Fatalf("counted %d hosts, and got %q, %v", count, hosts, err)
		}
		if again, err := ExpandHosts(strings.Join(hosts, ",")); !slices.Equal(again, hosts) {
			t.Fatalf("%q reads back as %q, %v", hosts, again, err)
		}
	})
}

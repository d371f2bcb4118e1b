package lists

import (
	"fmt"
	"strings"
	"testing"
)

func TestGroupsAndTheirMinority(t *testing.T) {
	for values, want := range map[string]string{
		"":          "[] [] [] 0",
		"a a":       "[a] [[0 1]] [] 0",
		"b a a":     "[b a] [[0] [1 2]] [0] 1",
		"c a b a c": "[c a b] [[0 4] [1 3] [2]] [] 0",
		"c b a a":   "[c b a] [[0] [1] [2 3]] [0 1] 2",
	} {
		keys, groups := GroupIndexes(strings.Fields(values), func(value string) string { return value })
		minority, largest := Minority(groups)
		if got := fmt.Sprint(keys, groups, minority, largest); got != want {
			t.Errorf("%q: %s, want %s", values, got, want)
		}
	}
}

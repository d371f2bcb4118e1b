package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The files in testdata/schema1 are what allsum saved of five ranks on four hosts of
// a test network, of which c sent slowly. They stand for reports that users have kept, so they are never regenerated.
func TestSchema1OpensWhole(t *testing.T) {
	for name, phrases := range map[string][]string{
		"check": {"FAIL  host c sends at 24% of the others' rate", "link.slow-host", "sbatch --exclude=c", "4 hosts, 5 ranks"},
		"bench": {"all_reduce_perf", "10918.3", "i_p99", "shm, tcp"},
	} {
		t.Run(name, func(t *testing.T) {
			path, dir := "testdata/schema1/"+name+".json", t.TempDir()
			args := []string{path}
			for _, form := range []string{"json", "html", "xml", "prom"} {
				args = append(args, "--out", filepath.Join(dir, "again."+form))
			}
			text := reportOn(t, args...)
			for _, phrase := range phrases {
				if !strings.Contains(text, phrase) {
					t.Errorf("the text lacks %q:\n%s", phrase, text)
				}
			}
			again := filepath.Join(dir, "again.json")
			kept := valuesIn(t, again)
			for key, want := range valuesIn(t, path) {
				if kept[key] != want {
					t.Errorf("%s was saved as %s, and comes back as %q", key, want, kept[key])
				}
			}
			if changes := reportOn(t, path, again, "--json"); !strings.Contains(changes, `"changes":[]`) {
				t.Errorf("it differs from itself: %s", changes)
			}
		})
	}
}

func reportOn(t *testing.T, args ...string) string {
	t.Helper()
	code, output := invoke(t, append([]string{"report"}, args...)...)
	if code != 0 {
		t.Fatalf("allsum report %q exits %d:\n%s", args, code, output)
	}
	return output
}

// valuesIn returns the numbers, strings and booleans of a JSON file, by their path.
func valuesIn(t *testing.T, file string) map[string]string {
	t.Helper()
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]string{}
	var walk func(path string, value json.RawMessage)
	walk = func(path string, value json.RawMessage) {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		if json.Unmarshal(value, &object) != nil && json.Unmarshal(value, &list) != nil {
			values[path] = string(value)
		}
		for key, member := range object {
			walk(path+"."+key, member)
		}
		for i, item := range list {
			walk(fmt.Sprintf("%s[%d]", path, i), item)
		}
	}
	walk("", data)
	return values
}

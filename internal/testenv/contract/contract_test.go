package contract

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
)

const source = `package m

const Limit = 3

type Inner struct{ Depth int 'json:"depth"' }

type Doc struct {
	*Inner
	Items  []struct{ Rate float64 'json:"rate"' } 'json:"items"'
	Next   *Doc 'json:"next,omitempty"'
	hidden int
}

func (d Doc) Size() int { return d.hidden }

type Sizer interface{ Size() int }

type Real interface{ ~float32 | float64 }

func Sum[T int | int8](name string, values ...T) (T, error) { _ = "M_HOME"; return 0, nil }
`

func recordOf(t *testing.T, source string) Record {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, fstest.MapFS{
		"go.mod":          {Data: []byte("module m\n\ngo 1.26\n")},
		"m.go":            {Data: []byte(strings.ReplaceAll(source, "'", "`"))},
		"internal/p/p.go": {Data: []byte("package p\n\nfunc Private() {}\n")},
	}); err != nil {
		t.Fatal(err)
	}
	m, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	r := Record{}
	if err := errors.Join(r.AddAPI(m), r.AddJSON(m, "doc", "", "Doc"), r.AddLiterals(m, "variable", regexp.MustCompile(`^$`), regexp.MustCompile(`^(M_\w+)`))); err != nil {
		t.Fatal(err)
	}
	if _, leaked := r["go p.Private"]; leaked || r.AddJSON(m, "doc", "", "Absent") == nil {
		t.Error("an internal name is listed, or a missing type is accepted")
	}
	return r
}

func TestBreaksAreToldFromAdditions(t *testing.T) {
	recorded := Parse(recordOf(t, source).String())
	for _, c := range []struct {
		old, new          string
		breaks, additions int
		says              string
	}{
		{"name string", "label string", 0, 0, ""},
		{"hidden int\n", "hidden, more int\n", 0, 0, ""},
		{"hidden int\n", "hidden int\nMore bool\n", 0, 2, "added    json doc .More :: bool"},
		{"Limit = 3", "Limit = 4", 1, 0, "changed  go m.Limit"},
		{"...T", "[]T", 1, 0, "was `func[T int | int8](string, ...T) (T, error)`"},
		{"int | int8", "int", 1, 0, "changed  go m.Sum"},
		{"~float32 | float64", "~float32 | bool | ~float64", 0, 1, "widened  go m.Real"},
		{"~float32 | float64", "float32 | float64 | bool", 1, 0, "changed  go m.Real"},
		{"(d Doc)", "(d *Doc)", 1, 0, "is `pointer method func() int`"},
		{"Size() int }", "Size() int; Len() int }", 1, 0, "changed  go m.Sizer"},
		{`"rate"`, `"speed"`, 2, 1, "removed  json doc .items[].rate :: number"},
		{"Depth int", "Depth string", 2, 0, "changed  json doc .depth: was `integer`, is `string`"},
		{`"depth"`, `"depth,omitzero"`, 1, 0, "is `integer, optional`"},
		{"M_HOME", "M_ROOT", 1, 1, "removed  variable M_HOME"},
	} {
		breaks, additions := Compare(recorded, recordOf(t, strings.Replace(source, c.old, c.new, 1)))
		if all := strings.Join(append(breaks, additions...), "\n"); len(breaks) != c.breaks || len(additions) != c.additions || !strings.Contains(all, c.says) {
			t.Errorf("%q to %q: want %d breaks, %d additions and %q, got:\n%s", c.old, c.new, c.breaks, c.additions, c.says, all)
		}
	}
}

func TestCommands(t *testing.T) {
	root, sub := &cobra.Command{Use: "a"}, &cobra.Command{Use: "b [flags]", ValidArgs: []string{"c"}, Long: "Up to 8 ranks, 2 at least.\n\nExit codes: 0 good,\n64 bad."}
	sub.Flags().BoolP("quiet", "q", false, "")
	sub.Flags().Int("count", 5, "")
	root.AddCommand(sub)
	got := Record{}
	got.AddCommands(root)
	if diff := cmp.Diff(Record{
		"command a": "", "command a b": "", "command a b c": "", "command a b exits 0": "", "command a b exits 64": "",
		"command a b --quiet": "stands alone", "command a b -q": "--quiet", "command a b --count": "takes a value, default 5",
	}, got); diff != "" {
		t.Error(diff)
	}
}

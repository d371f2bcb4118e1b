package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/internal/elem"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int{
		"0": 0, "8": 8, "010": 10, "1k": 1 << 10, "1.5M": 3 << 19, ".5G": 1 << 29, "1GB": 1 << 30, "8GiB": 8 << 30, "1e3": 1000, " 2 K": 2048,
	} {
		if got, err := parseSize(text); got != want || err != nil {
			t.Errorf("parseSize(%q) = %d, %v, want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "8B", "1T", "-1", "K", "NaN", "inf", "0x10", "1e999", "9999999G", "1Mx"} {
		if got, err := parseSize(text); err == nil {
			t.Errorf("parseSize(%q) = %d", text, got)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	for _, seed := range []string{"8", "1.5M", "8GiB", "1e15", "1e400k"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		n, err := parseSize(text)
		if err != nil {
			return
		}
		if again, err := parseSize(strconv.Itoa(n)); n < 0 || n > maxSize || again != n {
			t.Errorf("parseSize(%q) = %d, which reads back as %d, %v", text, n, again, err)
		}
	})
}

func TestParseSplit(t *testing.T) {
	for text, want := range map[string]int{"AND 0x3": 1, "and 0b110": 4, "OR 2": 15, "MOD 010": 3, "DIV4": 3, "&8": 8, "|0": 13, "%2": 1, "/ 13": 1} {
		if s, err := parseSplit(text); s.color(13) != want || err != nil {
			t.Errorf("%q gives rank 13 the color %d (%v), want %d", text, s.color(13), err, want)
		}
	}
	for _, text := range []string{"", "2", "MOD", "MOD 0", "DIV 0x0", "XOR 1", "AND -1", "AND 0x100000000"} {
		if s, err := parseSplit(text); err == nil {
			t.Errorf("parseSplit(%q) = %v", text, s)
		}
	}
	if s, err := parseMask("0x1C"); s.color(13) != 12 || err != nil {
		t.Errorf("parseMask = %v, %v", s, err)
	}
}

// A negative color would leave a rank without a group.
func FuzzParseSplit(f *testing.F) {
	for _, seed := range []string{"AND 0x7", "%2", "DIV 0b1", "ff"} {
		f.Add(seed, uint16(5))
	}
	f.Fuzz(func(t *testing.T, text string, rank uint16) {
		for _, parse := range []func(string) (Split, error){parseSplit, parseMask} {
			if s, err := parse(text); err == nil && (s.Op == 0 || s.color(int(rank)) < 0) {
				t.Errorf("%q gives %v", text, s)
			}
		}
	})
}

func TestSizes(t *testing.T) {
	for _, c := range []struct {
		first, last, step, factor int
		want                      []int
	}{
		{8, 100, 1, 4, []int{8, 32}},
		{0, 4, 1, 2, []int{0, 1, 2, 4}},
		{0, 0, 1, 2, []int{0}},
		{2, 8, 3, 1, []int{2, 5, 8}},
		{8, 8, 0, 1, []int{8}},
		{maxSize, maxSize, 1, 1 << 30, []int{maxSize}},
	} {
		if got := slices.Collect(sizes(c.first, c.last, c.step, c.factor)); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAllRunsInTheOrderOfNCCLTests(t *testing.T) {
	types, _ := parseTypes("all")
	if got, want := joinNames(types, typeName), "int8, uint8, int32, uint32, int64, uint64, half, float, double, bfloat16"; got != want {
		t.Errorf("the types are %s, want %s", got, want)
	}
	ops, _ := parseOps("all")
	if got, want := joinNames(ops, elem.Op.String), "sum, prod, max, min, avg"; got != want {
		t.Errorf("the operators are %s, want %s", got, want)
	}
}

func TestOnlyOperatorsThatFitAreRun(t *testing.T) {
	for args, want := range map[string]string{
		"reduce -d all -o xor":       "[int8 uint8 int32 uint32 int64 uint64] [xor]",
		"reduce -d complex64 -o all": "[complex64] [sum prod avg]",
		"reduce -d bool -o or":       "[bool] [or]",
		"broadcast -d bool":          "[bool] [sum]",
		"reduce -d bool":             `(-d) "bool": the operator sum does not work on bool, whose operators are and, or, xor`,
		"reduce -o and":              `(-o) "and": the operator and does not work on float32, whose operators are sum, prod, min, max, avg`,
	} {
		set := pflag.NewFlagSet("bench", pflag.ContinueOnError)
		flags := AddFlags(set)
		if err := set.Parse(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		opts, err := flags.Options(set.Args(), func(*cli.Reader) string { return Auto })
		got := fmt.Sprintf("%v %v", opts.Types, opts.Ops)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
}

func TestBadSizeIsReportedBeforeBadBackend(t *testing.T) {
	set := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	flags := AddFlags(set)
	if err := set.Parse([]string{"-b", "x", "--backend", "y"}); err != nil {
		t.Fatal(err)
	}
	rejectBackend := func(r *cli.Reader) string {
		r.Reject(r.Flag("backend"), "unknown")
		return Auto
	}
	if _, err := flags.Options([]string{"all_reduce"}, rejectBackend); err == nil || !strings.HasPrefix(err.Error(), "--minbytes") {
		t.Errorf("got %v, want an error about --minbytes", err)
	}
}

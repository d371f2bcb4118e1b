package bench

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/internal/elem"
)

// maxSize bounds a size in bytes.
const maxSize = 1 << 50

var sizeSyntax = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)(e\d+)? *(?:([kmg])(?:i?b)?)?$`)

// parseSize reads bytes as nccl-tests does: a decimal number, and perhaps K, M
// or G for a power of 1024.
func parseSize(text string) (int, error) {
	match := sizeSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0, errors.New("want a number of bytes, perhaps with K, M or G")
	}
	n, _ := strconv.ParseFloat(match[1]+match[2], 64) // one that is too large is infinite
	n = math.Ldexp(n, map[string]int{"k": 10, "m": 20, "g": 30}[match[3]])
	if n > maxSize {
		return 0, fmt.Errorf("want at most %dG", maxSize>>30)
	}
	return int(n), nil
}

// A Split divides the ranks into groups that run at the same time: ranks for which
// "rank Op Value" is equal form a group. The zero Split makes one group.
type Split struct {
	Op    byte // &, |, % or /
	Value int
}

var splitWords = strings.NewReplacer("AND", "&", "OR", "|", "MOD", "%", "DIV", "/")

// parseSplit reads NCCL_TESTS_SPLIT: an operator, as a word or a sign, and a
// number that is decimal, or begins with 0x or 0b.
func parseSplit(text string) (Split, error) {
	text = splitWords.Replace(strings.ToUpper(strings.TrimSpace(text)))
	if text == "" || !strings.Contains("&|%/", text[:1]) {
		return Split{}, errors.New("want AND, OR, MOD or DIV, and a number")
	}
	digits := strings.TrimSpace(text[1:])
	base := 10
	if strings.HasPrefix(digits, "0X") || strings.HasPrefix(digits, "0B") {
		base = 0
	}
	n, err := strconv.ParseUint(digits, base, 32)
	switch {
	case err != nil:
		return Split{}, errors.New("want a number of up to 32 bits after the operator")
	case n == 0 && (text[0] == '%' || text[0] == '/'):
		return Split{}, errors.New("cannot divide by 0")
	}
	return Split{text[0], int(n)}, nil
}

// parseMask reads NCCL_TESTS_SPLIT_MASK, which is hexadecimal.
func parseMask(text string) (Split, error) {
	n, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "0x"), 16, 32)
	if err != nil {
		return Split{}, errors.New("want a hexadecimal number of up to 32 bits")
	}
	return Split{'&', int(n)}, nil
}

func (s Split) color(rank int) int {
	switch s.Op {
	case '&':
		return rank & s.Value
	case '|':
		return rank | s.Value
	case '%':
		return rank % s.Value
	case '/':
		return rank / s.Value
	}
	return 0
}

// inNCCLOrder returns those of the types or operators that NCCL has, in the order of
// its codes. These are what nccl-tests runs for "all".
func inNCCLOrder[T elem.Type | elem.Op](all []T, code func(T) *int) []T {
	known := slices.DeleteFunc(slices.Clone(all), func(v T) bool { return code(v) == nil })
	slices.SortFunc(known, func(a, b T) int { return cmp.Compare(*code(a), *code(b)) })
	return known
}

// typeName returns nccl-tests' name for a type.
func typeName(t elem.Type) string { return cmp.Or(t.Info().Alias, t.String()) }

// parseTypes reads a type by nccl-tests' name or by Go's, or "all". That leaves out
// the fp8 types, since only some GPUs have them.
func parseTypes(text string) ([]elem.Type, error) {
	if text == "all" {
		return inNCCLOrder(elem.Types, func(t elem.Type) *int { return t.Info().NCCL }), nil
	}
	return choose(text, elem.AllTypes, typeName)
}

// parseOps reads an operator, or "all".
func parseOps(text string) ([]elem.Op, error) {
	if text == "all" {
		return inNCCLOrder(elem.Ops, func(op elem.Op) *int { return op.Info().NCCL }), nil
	}
	return choose(text, elem.Ops, elem.Op.String)
}

func choose[T fmt.Stringer](text string, all []T, name func(T) string) ([]T, error) {
	for _, v := range all {
		if text == name(v) || text == v.String() {
			return []T{v}, nil
		}
	}
	return nil, fmt.Errorf("allsum has only %s; or give all", joinNames(all, name))
}

func joinNames[T any](all []T, name func(T) string) string {
	var names []string
	for _, v := range all {
		names = append(names, name(v))
	}
	return strings.Join(names, ", ")
}

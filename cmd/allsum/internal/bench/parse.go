package bench

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/internal/elem"
)

// MaxSize bounds a size in bytes.
const MaxSize = 1 << 50

var sizeSyntax = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)(e\d+)? *(?:([kmg])(?:i?b)?)?$`)

// ParseSize reads bytes as nccl-tests does: a decimal number, and perhaps K, M
// or G for a power of 1024.
func ParseSize(text string) (int, error) {
	match := sizeSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0, errors.New("want a number of bytes, perhaps with K, M or G")
	}
	n, _ := strconv.ParseFloat(match[1]+match[2], 64) // one that is too large is infinite
	if n = math.Ldexp(n, map[string]int{"k": 10, "m": 20, "g": 30}[match[3]]); n > MaxSize {
		return 0, fmt.Errorf("want at most %dG", MaxSize>>30)
	}
	return int(n), nil
}

// A Split says into which groups, that run side by side, the ranks are divided.
// The zero Split is one group.
type Split struct {
	Op    byte // &, |, % or /
	Value int
}

var splitWords = strings.NewReplacer("AND", "&", "OR", "|", "MOD", "%", "DIV", "/")

// ParseSplit reads NCCL_TESTS_SPLIT: an operator, as a word or a sign, and a
// number that is decimal, or begins with 0x or 0b.
func ParseSplit(text string) (Split, error) {
	text = splitWords.Replace(strings.ToUpper(strings.TrimSpace(text)))
	if text == "" || !strings.Contains("&|%/", text[:1]) {
		return Split{}, errors.New("want AND, OR, MOD or DIV, and a number")
	}
	digits, base := strings.TrimSpace(text[1:]), 10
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

// ParseMask reads NCCL_TESTS_SPLIT_MASK, which is hexadecimal.
func ParseMask(text string) (Split, error) {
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

// The types and operators, in the order in which "all" runs them.
var (
	allTypes = []elem.Type{
		elem.Int8, elem.Uint8, elem.Int32, elem.Uint32, elem.Int64, elem.Uint64, elem.Float16, elem.Float32, elem.Float64, elem.BFloat16,
	}
	allOps = []elem.Op{elem.Sum, elem.Prod, elem.Max, elem.Min, elem.Avg}
	// Only some GPUs have these, so they run only by name.
	float8Types = []elem.Type{elem.Float8E4M3, elem.Float8E5M2}
)

// typeName returns nccl-tests' name for a type.
func typeName(t elem.Type) string {
	switch t {
	case elem.Float16:
		return "half"
	case elem.Float32:
		return "float"
	case elem.Float64:
		return "double"
	}
	return t.String()
}

// ParseTypes reads a type by nccl-tests' name or by Go's, or "all".
func ParseTypes(text string) ([]elem.Type, error) {
	if text == "all" {
		return slices.Clone(allTypes), nil
	}
	return choose(text, slices.Concat(allTypes, float8Types), typeName)
}

// ParseOps reads an operator, or "all".
func ParseOps(text string) ([]elem.Op, error) { return choose(text, allOps, elem.Op.String) }

func choose[T fmt.Stringer](text string, all []T, name func(T) string) ([]T, error) {
	if text == "all" {
		return slices.Clone(all), nil
	}
	var names []string
	for _, v := range all {
		if text == name(v) || text == v.String() {
			return []T{v}, nil
		}
		names = append(names, name(v))
	}
	return nil, fmt.Errorf("allsum has only %s; or give all", strings.Join(names, ", "))
}

package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/lists"
)

// firstFew joins up to three items, and counts the rest.
func firstFew(items []string, separator string) string {
	const most = 3
	if len(items) > most {
		return fmt.Sprintf("%s (and %d more)", strings.Join(items[:most], separator), len(items)-most)
	}
	return strings.Join(items, separator)
}

// countEach writes each distinct item with its count: "7 x A and 1 x B".
func countEach(items []string) string {
	_, groups := lists.GroupBy(slices.Sorted(slices.Values(items)), func(item string) string { return item })
	parts := mapped(groups, func(same []string) string { return fmt.Sprintf("%d x %s", len(same), same[0]) })
	return strings.Join(parts, " and ")
}

// describeEach joins the symptoms of some things. That of a healthy one is "".
func describeEach[T any](things []T, symptom func(T) string) string {
	return firstFew(slices.DeleteFunc(mapped(things, symptom), isEmpty), ", ")
}

func isEmpty(text string) bool { return text == "" }

// textIf is fmt.Sprintf if the condition holds, and otherwise returns "".
func textIf(condition bool, format string, args ...any) string {
	if !condition {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// joinNames lists interfaces, each once.
func joinNames(names []string) string {
	return strings.Join(slices.DeleteFunc(lists.Distinct(names), isEmpty), ",")
}

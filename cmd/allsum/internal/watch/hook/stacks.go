package hook

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

// crashMark starts what faulthandler writes when the process crashes.
const crashMark = "Fatal Python error"

var (
	frameLine = regexp.MustCompile(`^  File "(.*)", line (\d+) in (.*)$`)
	escape    = regexp.MustCompile(`\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})`)
)

// parseStacks reads what faulthandler has written. It leaves out the hook's own thread.
// The main thread comes first, unless another has crashed.
func parseStacks(text string) []judge.Thread {
	crash := strings.LastIndex(text, crashMark)
	var threads []judge.Thread
	crashed := -1
	for line := range strings.SplitSeq(text[max(crash, 0):], "\n") {
		if strings.HasSuffix(line, "(most recent call first):") {
			if crash >= 0 && strings.HasPrefix(line, "Current") {
				crashed = len(threads)
			}
			threads = append(threads, nil)
		} else if match := frameLine.FindStringSubmatch(line); match != nil && len(threads) > 0 {
			number, _ := strconv.Atoi(match[2])
			last := &threads[len(threads)-1]
			*last = append(*last, judge.Frame{File: unescape(match[1]), Line: number, Function: unescape(match[3])})
		}
	}
	if crashed >= 0 {
		threads = append(slices.Delete(slices.Clone(threads), crashed, crashed+1), threads[crashed])
	}
	slices.Reverse(threads) // faulthandler writes the newest first
	threads = slices.DeleteFunc(threads, func(t judge.Thread) bool {
		return len(t) == 0 || strings.Contains(t[len(t)-1].File, judge.HookPackage)
	})
	const maxThreads = 32
	return threads[:min(len(threads), maxThreads)]
}

// unescape undoes how faulthandler writes characters that are not ASCII.
func unescape(text string) string {
	return escape.ReplaceAllStringFunc(text, func(escaped string) string {
		code, _ := strconv.ParseInt(escaped[2:], 16, 32)
		return string(rune(code))
	})
}

package logs

import (
	"regexp"
	"strings"
)

// A line is what one process printed, without prefixes and colours.
type line struct {
	Origin
	text string
}

// prefixes are what schedulers and launchers put before a line. They come in any order.
var prefixes = [...]struct {
	begins  string // the bytes that it can begin with, which are quicker to test
	pattern *regexp.Regexp
	note    func(o *Origin, groups []string)
}{
	{ // srun --label: "12: "
		" 0123456789", regexp.MustCompile(`^ *(\d{1,6}):(?: |$)`),
		func(o *Origin, groups []string) { o.Task = number(groups[1]) },
	},
	{ // mpirun --tag-output: "[1,12]<stderr>:"
		"[", regexp.MustCompile(`^\[[^\s,\]]+,(\d{1,6})\]<std(?:out|err)>: ?`),
		func(o *Origin, groups []string) { o.Task = number(groups[1]) },
	},
	{ // torchrun --tee: "[default3]:"
		"[", regexp.MustCompile(`^\[[A-Za-z_]+(\d{1,3})\]:`),
		func(o *Origin, groups []string) { o.LocalRank = number(groups[1]) },
	},
	{ // kubectl logs --prefix: "[pod/train-1/main] "
		"[", regexp.MustCompile(`^\[pod/([^/\]]+)/[^\]]+\] ?`),
		func(o *Origin, groups []string) { o.Name, o.Host = groups[1], groups[1] },
	},
	{ // Ray: "(RayTrainWorker pid=4711, ip=10.0.0.2) "
		"(", regexp.MustCompile(`^\([^()]*pid=(\d+)(?:, ip=([^()]+))?\) ?`),
		func(o *Origin, groups []string) {
			o.Name = groups[1] + "@" + groups[2]
			o.PID = number(groups[1])
			o.Host = groups[2]
		},
	},
	{ // kubectl logs --timestamps, a container's log file, and others: "2026-01-02T03:04:05.6Z "
		"[2", regexp.MustCompile(`^\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,:+Z-]*\]?(?: std(?:out|err) [FP])?(?: |$)`),
		func(*Origin, []string) {},
	},
}

var (
	// rankPrefix is PyTorch's own, once a rank has joined its job.
	rankPrefix = regexp.MustCompile(`\[rank(\d{1,7})\]: ?`)
	colour     = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`)
)

// splitLine returns the lines of the processes in one line of a file. There are
// several if a rank began to print before another had finished, or after a progress bar.
func splitLine(text string) []line {
	if strings.Contains(text, "\x1b") {
		text = colour.ReplaceAllString(text, "")
	}
	var lines []line
	origin := noOutput.origin()
	for piece := range strings.SplitSeq(strings.TrimRight(text, " \r\n"), "\r") {
		piece = cutPrefixes(piece, &origin)
		lines = append(lines, splitAtRanks(line{origin, piece})...)
	}
	return lines
}

// cutPrefixes returns the text without its prefixes, and notes what they say. Each
// kind counts once, since a second one is the program's own text.
func cutPrefixes(text string, o *Origin) string {
	var used [len(prefixes)]bool
	for found := true; found; {
		found = false
		for i, prefix := range prefixes {
			possible := text != "" && strings.Contains(prefix.begins, text[:1]) && !strings.HasPrefix(text, "[rank")
			if used[i] || !possible {
				continue
			}
			if groups := prefix.pattern.FindStringSubmatch(text); groups != nil {
				prefix.note(o, groups)
				text = text[len(groups[0]):]
				used[i] = true
				found = true
			}
		}
	}
	return text
}

// splitAtRanks begins a new line at each of PyTorch's prefixes.
func splitAtRanks(l line) []line {
	var lines []line
	for {
		at := rankPrefix.FindStringSubmatchIndex(l.text)
		if at == nil {
			return append(lines, l)
		}
		if at[0] > 0 {
			lines = append(lines, line{l.Origin, l.text[:at[0]]})
		}
		l.Rank = number(l.text[at[2]:at[3]])
		l.text = l.text[at[1]:]
	}
}

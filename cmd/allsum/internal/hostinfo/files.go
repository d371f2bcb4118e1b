package hostinfo

import (
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

// The most bytes that are read of a file, and of a table of routes.
const mostText, mostTable = 1 << 20, 16 << 20

// lines returns a file's content, or "". Of a longer one than most, it returns the
// whole lines that fit.
func (m machine) lines(path string, most int) (text string, cut bool) {
	file, err := m.root.Open(path)
	if err != nil {
		return "", false
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, int64(most)+1)) // a device may refuse, as a link that is down does its speed
	if text = string(data); len(text) > most {
		return text[:strings.LastIndexByte(text[:most], '\n')+1], true
	}
	return text, false
}

// text returns a file's content without the space around it, or "".
func (m machine) text(path string) string {
	text, _ := m.lines(path, mostText)
	return strings.TrimSpace(text)
}

// number returns the number in a file, or 0 if it has none or a negative one.
func (m machine) number(path string) int {
	n, err := strconv.ParseInt(m.text(path), 10, 32)
	if err != nil {
		return 0
	}
	return max(int(n), 0)
}

// field returns what follows key on the first line of a file that begins with it.
func (m machine) field(path, key string) string {
	for line := range strings.Lines(m.text(path)) {
		if value, found := strings.CutPrefix(line, key); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// list returns the names in a directory, with "mlx5_2" before "mlx5_10".
func (m machine) list(dir string) []string {
	entries, _ := fs.ReadDir(m.root, dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	slices.SortStableFunc(names, func(a, b string) int { return len(a) - len(b) })
	return names
}

func (m machine) exists(path string) bool {
	_, err := fs.Stat(m.root, path)
	return err == nil
}

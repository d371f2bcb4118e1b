package hostinfo

import (
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

// readFile returns a file's content, or "" if it cannot be read. If the file has more
// than limit bytes, it returns the whole lines that fit.
func (m machine) readFile(path string, limit int) (text string, truncated bool) {
	file, err := m.root.Open(path)
	if err != nil {
		return "", false
	}
	defer file.Close()
	// Errors are normal here: reading the speed of a link that is down fails, for example.
	data, _ := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	text = string(data)
	if len(text) > limit {
		return text[:strings.LastIndexByte(text[:limit], '\n')+1], true
	}
	return text, false
}

// text returns up to 1 MiB of a file without the space around it, or "".
func (m machine) text(path string) string {
	text, _ := m.readFile(path, 1<<20)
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

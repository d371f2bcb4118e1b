package launch

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Logs says where ranks' output goes, as torchrun's flags do. With the zero
// value all of it reaches Hooks.Output unchanged, and no file is kept.
type Logs struct {
	Dir       string  // empty: a temporary one, kept only if output goes there
	Redirects Streams // to files only
	Tee       Streams // to files, and shown with a prefix
	Shown     []int   // the local ranks shown; empty: all
	// Prefix starts every line shown, with ${role_name}, ${rank}, ${local_rank}
	// and ${hostname} replaced. Empty: only teed lines have one.
	Prefix string
}

// Streams chooses output streams for all local ranks, or for each.
type Streams struct {
	All     Stream
	PerRank map[int]Stream
}

// ParseStreams reads torchrun's notation: "3", or "0:1,1:2" for local ranks.
func ParseStreams(text string) (Streams, error) {
	stream := func(s string) (Stream, bool) {
		n, err := strconv.Atoi(strings.TrimSpace(s))
		return Stream(n), err == nil && n >= 0 && n <= int(Stdout|Stderr)
	}
	if all, ok := stream(text); ok {
		return Streams{All: all}, nil
	}
	perRank := map[int]Stream{}
	for item := range strings.SplitSeq(text, ",") {
		left, right, _ := strings.Cut(item, ":")
		rank, err := strconv.Atoi(strings.TrimSpace(left))
		s, ok := stream(right)
		if err != nil || rank < 0 || !ok {
			return Streams{}, fmt.Errorf("want 0 (none), 1 (stdout), 2 (stderr), 3 (both), or a list like %q", "0:1,1:2")
		}
		perRank[rank] = s
	}
	return Streams{PerRank: perRank}, nil
}

func (s Streams) has(localRank int, stream Stream) bool {
	return (s.All|s.PerRank[localRank])&stream != 0
}

func (s Streams) empty() bool { return s.All == 0 && len(s.PerRank) == 0 }

func (l Logs) logged(localRank int, s Stream) bool {
	return l.Tee.has(localRank, s) || l.Redirects.has(localRank, s)
}

func (l Logs) shown(localRank int, s Stream) bool {
	if len(l.Shown) > 0 && !slices.Contains(l.Shown, localRank) {
		return false
	}
	return l.Tee.has(localRank, s) || !l.Redirects.has(localRank, s)
}

func (l Logs) prefix(role string, e Exit, s Stream) string {
	template := l.Prefix
	if template == "" && l.Tee.has(e.LocalRank, s) {
		template = "[${role_name}${local_rank}]:"
	}
	values := map[string]string{
		"role_name": role, "hostname": e.Host, "rank": strconv.Itoa(e.Rank), "local_rank": strconv.Itoa(e.LocalRank),
	}
	return os.Expand(template, func(name string) string {
		if value, ok := values[name]; ok {
			return value
		}
		return "${" + name + "}"
	})
}

// A logDir holds one node's log and error files.
type logDir struct {
	path string // empty if there is nowhere to write, and no need to
	kept bool   // it outlasts the job
}

func (l Logs) makeDir(id string) (logDir, error) {
	if l.Dir == os.DevNull {
		return logDir{}, nil
	}
	if l.Dir == "" && l.Redirects.empty() && l.Tee.empty() {
		// Only error files would go here, and a job can do without them.
		path, _ := os.MkdirTemp("", "allsum-run-")
		return logDir{path: path}, nil
	}
	if l.Dir != "" {
		if err := os.MkdirAll(l.Dir, 0o777); err != nil {
			return logDir{}, err
		}
	}
	path, err := os.MkdirTemp(l.Dir, strings.NewReplacer("/", "_", "*", "_").Replace(id)+"_")
	if err != nil {
		return logDir{}, err
	}
	path, err = filepath.Abs(path)
	return logDir{path: path, kept: true}, err
}

// file returns the place of one of a rank's files, or "" if it has none.
func (d logDir) file(attempt, localRank int, name string) (string, error) {
	switch {
	case d.path == "":
		return "", nil
	case !d.kept:
		return filepath.Join(d.path, fmt.Sprintf("%d-%d-%s", attempt, localRank, name)), nil
	}
	dir := filepath.Join(d.path, fmt.Sprintf("attempt_%d", attempt), strconv.Itoa(localRank))
	return filepath.Join(dir, name), os.MkdirAll(dir, 0o777)
}

func (d logDir) removeIfTemporary() {
	if d.path != "" && !d.kept {
		_ = os.RemoveAll(d.path)
	}
}

func (d logDir) create(attempt, localRank int, name string) (*os.File, error) {
	path, err := d.file(attempt, localRank, name)
	if err != nil {
		return nil, err
	}
	return os.Create(path)
}

const maxErrorFile, maxErrorMessage = 1 << 20, 1000 // bytes

// readErrorFile returns the message in a TORCHELASTIC_ERROR_FILE, if any.
// PyTorch's @record nests it one level deeper than other writers do.
func readErrorFile(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, maxErrorFile))
	for range 2 {
		var outer struct{ Message json.RawMessage }
		if json.Unmarshal(data, &outer) != nil {
			break
		}
		data = outer.Message
		var text string
		if json.Unmarshal(data, &text) == nil {
			return strings.ToValidUTF8(strings.TrimSpace(text[:min(len(text), maxErrorMessage)]), "")
		}
	}
	return ""
}

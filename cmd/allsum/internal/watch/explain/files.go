package explain

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// headBytes is how much of a file is looked at to tell its format.
const headBytes = 4096

var errForeign = errors.New("it is neither text nor a flight recorder's dump")

// readPath reads a file, or all files in a folder. It fails only if the path itself
// cannot be used. What goes wrong later is noted for the report.
func (e *evidence) readPath(path string, stdin io.Reader) error {
	if path == Stdin {
		return e.readNamed(path, stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return withoutPath(err)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		e.readFolder(path)
		return nil
	}
	return e.readNamed(path, file)
}

// readNamed reads a file that the user has named, which must be of a known format.
func (e *evidence) readNamed(path string, r io.Reader) error {
	r, head := peek(r)
	if len(head) == 0 {
		e.noteUnread(path, errors.New("it is empty"))
	}
	err := e.read(path, r)
	if errors.Is(err, errForeign) {
		return err
	}
	e.noteUnread(path, err)
	return nil
}

// readFolder passes over what else a job leaves in a folder, such as checkpoints.
func (e *evidence) readFolder(folder string) {
	entries, err := os.ReadDir(folder)
	e.noteUnread(folder, err)
	last := lastAttempt(entries)
	e.restarts = max(e.restarts, last)
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		attempt, isAttempt := attemptOf(entry)
		switch {
		case entry.Name()[0] == '.' || isAttempt && attempt < last:
		case entry.IsDir():
			e.readFolder(path)
		default:
			if err := e.readRegular(path); !errors.Is(err, errForeign) {
				e.noteUnread(path, err)
			}
		}
	}
}

// readRegular reads a plain file, or a link to one. To open a pipe could take forever.
func (e *evidence) readRegular(path string) error {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return e.read(path, file)
}

// attemptFolder matches the folder that --log-dir has for each start of the ranks.
var attemptFolder = regexp.MustCompile(`^attempt_(\d{1,6})$`)

func attemptOf(entry fs.DirEntry) (attempt int, isAttempt bool) {
	return numberIn(attemptFolder, entry.Name())
}

func lastAttempt(entries []fs.DirEntry) (last int) {
	for _, entry := range entries {
		attempt, _ := attemptOf(entry)
		last = max(last, attempt)
	}
	return last
}

// numberIn returns the number that a pattern's first group matches.
func numberIn(pattern *regexp.Regexp, text string) (n int, found bool) {
	groups := pattern.FindStringSubmatch(text)
	if groups == nil {
		return 0, false
	}
	n, err := strconv.Atoi(groups[1])
	return n, err == nil
}

// read tells a file's format by its first bytes, and reads it.
func (e *evidence) read(path string, file io.Reader) error {
	r, head := peek(file)
	if bytes.HasPrefix(head, []byte("\x1f\x8b")) {
		unzipped, err := gzip.NewReader(r)
		if err != nil {
			return err
		}
		r, head = peek(unzipped)
	}
	if bytes.HasPrefix(head, []byte("\x80")) && hasDumpKey(head, "%s") {
		return e.readDump(path, r, pickleToJSON)
	}
	r, head = peek(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	switch {
	case bytes.HasPrefix(bytes.TrimSpace(head), []byte("{")) && hasDumpKey(head, `"%s":`):
		return e.readDump(path, r, nil)
	case bytes.ContainsAny(head, "\x01\x02\x03\x04"): // not zeros, which a log on NFS can have too
		return errForeign
	}
	return e.readLog(path, r)
}

// peek returns a file's first bytes, and a reader for all of it.
func peek(file io.Reader) (io.Reader, []byte) {
	r := bufio.NewReaderSize(file, headBytes)
	head, _ := r.Peek(headBytes) // the next read gives the error again
	return r, head
}

// hasDumpKey reports whether the head has a key that only a dump has, written in that format.
func hasDumpKey(head []byte, format string) bool {
	return slices.ContainsFunc([]string{"pg_config", "pg_status", "nccl_comm_state", "collective_seq_id"}, func(key string) bool {
		return bytes.Contains(head, fmt.Appendf(nil, format, key))
	})
}

// noteUnread notes why a file, or the rest of it, could not be read. The error may be nil.
func (e *evidence) noteUnread(path string, err error) {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it is cut short")
	}
	if path == Stdin {
		path = "stdin"
	}
	if err != nil {
		e.unread = append(e.unread, fmt.Sprintf("%s: %v", path, withoutPath(err)))
	}
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

package report

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Forms are the ways to write one report, by the extension of a file's name.
type Forms map[string]func(io.Writer) error

// Forms returns the ways to save the report.
func (r *Report) Forms() Forms {
	return Forms{".json": r.WriteJSON, ".html": r.WriteHTML, ".xml": r.WriteJUnit, ".prom": r.WritePrometheus}
}

func extension(path string) string { return strings.ToLower(filepath.Ext(path)) }

// CheckName returns an error unless a file's name says which form to write.
func (f Forms) CheckName(path string) error {
	if f[extension(path)] != nil {
		return nil
	}
	extensions := slices.Sorted(maps.Keys(f))
	last := len(extensions) - 1
	return fmt.Errorf("want a name that ends in %s or %s", strings.Join(extensions[:last], ", "), extensions[last])
}

// Save writes a file whose name passed CheckName. Nobody sees it half written.
func (f Forms) Save(path string) error {
	return save(followLinks(path), f[extension(path)], os.Rename)
}

// followLinks returns the file that a path leads to, or the path if there is none yet.
func followLinks(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// SaveNew is like Save, but replaces nothing: if the name is taken, it adds the
// first suffix that is free, of .0, .1 and so on.
func SaveNew(path string, write func(io.Writer) error) error {
	return save(path, write, func(tmp, path string) error {
		name := path
		for n := 0; ; n++ {
			err := os.Link(tmp, name)
			if _, statErr := os.Lstat(name); err != nil && statErr != nil {
				return os.Rename(tmp, name) // the name is free, but the file system has no hard links
			}
			if !errors.Is(err, fs.ErrExist) {
				return err
			}
			name = fmt.Sprintf("%s.%d", path, n)
		}
	})
}

// save writes a temporary file, and then has publish give it its name.
func save(path string, write func(io.Writer) error, publish func(tmp, path string) error) error {
	tmp, err := createTempBeside(path)
	if err != nil {
		return err
	}
	defer os.Remove(tmp.Name())
	if old, err := os.Stat(path); err == nil {
		_ = tmp.Chmod(old.Mode().Perm()) // some file systems have no modes
	}
	w := bufio.NewWriter(tmp)
	if err = write(w); err == nil {
		err = w.Flush()
	}
	if err = errors.Join(err, tmp.Close()); err != nil {
		return err
	}
	return publish(tmp.Name(), path)
}

// createTempBeside creates a file that can be renamed to path. Unlike os.CreateTemp,
// it leaves the mode to the umask.
func createTempBeside(path string) (*os.File, error) {
	name := filepath.Join(filepath.Dir(path), ".allsum-"+rand.Text())
	return os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
}

// CheckWritable returns what would keep Save from writing a file. It leaves a
// file that is there as it is.
func CheckWritable(path string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	tmp, err := createTempBeside(followLinks(path))
	if err != nil {
		return withoutPath(err)
	}
	return errors.Join(tmp.Close(), os.Remove(tmp.Name()))
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

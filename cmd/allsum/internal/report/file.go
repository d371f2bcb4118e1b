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

// Forms are the ways to write one report, by the ending of a file's name.
type Forms map[string]func(io.Writer) error

// Forms returns the ways to save the report.
func (r *Report) Forms() Forms {
	return Forms{".json": r.WriteJSON, ".html": r.WriteHTML, ".xml": r.WriteJUnit, ".prom": r.WritePrometheus}
}

func ending(path string) string { return strings.ToLower(filepath.Ext(path)) }

// CheckName returns an error unless a file's name says which form to write.
func (f Forms) CheckName(path string) error {
	if f[ending(path)] != nil {
		return nil
	}
	endings := slices.Sorted(maps.Keys(f))
	last := len(endings) - 1
	return fmt.Errorf("want a name that ends in %s or %s", strings.Join(endings[:last], ", "), endings[last])
}

// Save writes a file whose name passed CheckName. Nobody sees it half written.
func (f Forms) Save(path string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return save(target, f[ending(path)], os.Rename)
	}
	return save(path, f[ending(path)], os.Rename)
}

// SaveNew is like Save, but replaces nothing: if the name is taken, the first of
// .0, .1 and so on that is free goes after it.
func SaveNew(path string, write func(io.Writer) error) error {
	return save(path, write, func(tmp, path string) error {
		for n, name := 0, path; ; n, name = n+1, fmt.Sprintf("%s.%d", path, n) {
			err := os.Link(tmp, name)
			if _, absent := os.Lstat(name); err != nil && absent != nil {
				return os.Rename(tmp, name) // some file systems have no links
			}
			if !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
	})
}

func save(path string, write func(io.Writer) error, publish func(tmp, path string) error) error {
	tmp, err := beside(path)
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

// beside creates a file that can be renamed to path.
func beside(path string) (*os.File, error) {
	return os.OpenFile(filepath.Join(filepath.Dir(path), ".allsum-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
}

// CheckWritable returns what would keep Save from writing a file. It leaves a
// file that is there as it is.
func CheckWritable(path string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	tmp, err := beside(path)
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

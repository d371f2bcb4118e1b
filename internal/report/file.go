package report

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

var writers = map[string]func(*Report, io.Writer) error{
	".json": (*Report).WriteJSON, ".html": (*Report).WriteHTML, ".xml": (*Report).WriteJUnit, ".prom": (*Report).WritePrometheus,
}

func writerFor(path string) func(*Report, io.Writer) error {
	return writers[strings.ToLower(filepath.Ext(path))]
}

// CheckName returns an error unless a file's name says which form to write.
func CheckName(path string) error {
	if writerFor(path) == nil {
		return errors.New("want a name that ends in .json, .html, .xml (JUnit) or .prom")
	}
	return nil
}

// CheckWritable returns what would keep Save from writing a file. It leaves a
// file that is there as it is.
func CheckWritable(path string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	tmp, _, err := beside(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return errors.Join(tmp.Close(), os.Remove(tmp.Name()))
}

// beside creates a file that can be renamed to path, or to where its link leads.
func beside(path string) (tmp *os.File, target string, err error) {
	if target, err = filepath.EvalSymlinks(path); err != nil {
		target = path
	}
	tmp, err = os.OpenFile(filepath.Join(filepath.Dir(target), ".allsum-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	return tmp, target, err
}

// Save writes a file whose name passed CheckName. Nobody sees it half written.
func (r *Report) Save(path string) error {
	tmp, target, err := beside(path)
	if err != nil {
		return err
	}
	if err = errors.Join(writerFor(path)(r, tmp), tmp.Close()); err == nil {
		err = os.Rename(tmp.Name(), target)
	}
	if err != nil {
		os.Remove(tmp.Name())
	}
	return err
}

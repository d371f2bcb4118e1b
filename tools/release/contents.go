package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/tools/internal/build"
)

// A file is one that is installed.
type file struct {
	name string // under a prefix such as /usr
	from string // where it is now
	mode fs.FileMode
}

// zshCompletion is where zsh looks under /usr, except on Debian.
const zshCompletion = "share/zsh/site-functions/_allsum"

// sharedFiles makes, in dir, the files that are the same for every target.
func (s source) sharedFiles(dir string) ([]file, error) {
	program, err := s.Command(build.Target{OS: runtime.GOOS, Arch: runtime.GOARCH}, dir)
	if err != nil {
		return nil, err
	}
	texts, err := s.manPages(program)
	if err != nil {
		return nil, err
	}
	for shell, name := range map[string]string{
		"bash": "share/bash-completion/completions/allsum", "fish": "share/fish/vendor_completions.d/allsum.fish", "zsh": zshCompletion,
	} {
		if texts[name], err = s.Output(nil, program, "completion", shell); err != nil {
			return nil, err
		}
	}
	if texts["share/doc/allsum/copyright"], err = s.Licences(); err != nil {
		return nil, err
	}
	var files []file
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		data := []byte(texts[name])
		f := file{name, filepath.Join(dir, strings.ReplaceAll(name, "/", "_")), 0o644}
		if strings.HasSuffix(name, ".gz") {
			if data, err = compress(data); err != nil {
				return nil, err
			}
		}
		if err := os.WriteFile(f.from, data, f.mode); err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

func compress(data []byte) ([]byte, error) {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write(data)
	err = errors.Join(err, w.Close())
	return b.Bytes(), err
}

package build

import (
	"archive/zip"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// A Wheel has the command, and the Python package with its library.
type Wheel struct {
	version, tag string
	time         time.Time
	files        []wheelFile
}

type wheelFile struct {
	name string
	data []byte
	mode fs.FileMode
}

const metadata = `Metadata-Version: 2.4
Name: allsum
Version: %s
Summary: A fast backend for torch.distributed that names the rank at fault, and a command that starts and checks jobs
License-File: LICENSE
Requires-Python: >=3.10
Provides-Extra: torch
Requires-Dist: torch>=2.10; extra == "torch"
`

// PyTorch loads the first group when it is imported, and from 2.14 on the second when the backend is asked for.
const entryPoints = `[torch.backends]
allsum = _allsum_autoload:register

[torch.distributed.backends]
allsum = _allsum_autoload:register
`

// Wheel compiles the library in a scratch directory, and returns the wheel for a Linux
// target, whose command is already built.
func (s Source) Wheel(t Target, command, scratch string) (*Wheel, error) {
	library, err := s.library(t, scratch)
	if err != nil {
		return nil, err
	}
	platform, err := platformTag(t, command, library)
	if err != nil {
		return nil, err
	}
	licences, err := s.Licences()
	if err != nil {
		return nil, err
	}
	w := &Wheel{version: PythonVersion(s.Version), tag: "cp310-abi3-" + platform, time: s.Time}
	python := os.DirFS(filepath.Join(s.Dir, "python"))
	for _, pattern := range []string{"_allsum_autoload.py", "allsum/*.py", "allsum/*.pyi", "allsum/py.typed"} {
		names, _ := fs.Glob(python, pattern) // the patterns are valid
		for _, name := range names {
			if err := w.addFile(name, filepath.Join(s.Dir, "python", name), 0o644); err != nil {
				return nil, err
			}
		}
	}
	if err := w.addFile("allsum/"+filepath.Base(library), library, 0o755); err != nil {
		return nil, err
	}
	if err := w.addFile("allsum-"+w.version+".data/scripts/allsum", command, 0o755); err != nil {
		return nil, err
	}
	w.addInfo("licenses/LICENSE", licences)
	w.addInfo("METADATA", fmt.Sprintf(metadata, w.version))
	w.addInfo("WHEEL", "Wheel-Version: 1.0\nGenerator: allsum\nRoot-Is-Purelib: false\nTag: "+w.tag+"\n")
	w.addInfo("entry_points.txt", entryPoints)
	w.addInfo("RECORD", w.record())
	return w, nil
}

func (w *Wheel) addFile(name, from string, mode fs.FileMode) error {
	data, err := os.ReadFile(from)
	w.files = append(w.files, wheelFile{name, data, mode})
	return err
}

func (w *Wheel) infoName(name string) string { return "allsum-" + w.version + ".dist-info/" + name }

func (w *Wheel) addInfo(name, text string) {
	w.files = append(w.files, wheelFile{w.infoName(name), []byte(text), 0o644})
}

// record lists the files with their checksums, and itself.
func (w *Wheel) record() string {
	var b strings.Builder
	for _, f := range w.files {
		sum := sha256.Sum256(f.data)
		fmt.Fprintf(&b, "%s,sha256=%s,%d\n", f.name, base64.RawURLEncoding.EncodeToString(sum[:]), len(f.data))
	}
	return b.String() + w.infoName("RECORD") + ",,\n"
}

// Name returns the name that its file must have.
func (w *Wheel) Name() string { return "allsum-" + w.version + "-" + w.tag + ".whl" }

// Write writes that file.
func (w *Wheel) Write(to io.Writer) error {
	archive := zip.NewWriter(to)
	for _, f := range w.files {
		header := &zip.FileHeader{Name: f.name, Method: zip.Deflate, Modified: w.time}
		header.SetMode(f.mode)
		entry, err := archive.CreateHeader(header)
		if err != nil {
			return err
		}
		if _, err := entry.Write(f.data); err != nil {
			return err
		}
	}
	return archive.Close()
}

var (
	preRelease = regexp.MustCompile(`^(alpha|beta|rc)\.?0*(\d+)$`)
	preNames   = map[string]string{"alpha": "a", "beta": "b", "rc": "rc"}
)

// PythonVersion spells a semantic version as PEP 440 does: v1.2.3-rc.1 is 1.2.3rc1. A
// pre-release for which that has no name becomes a development release.
func PythonVersion(version string) string {
	version, local, _ := strings.Cut(strings.TrimPrefix(version, "v"), "+")
	version, pre, _ := strings.Cut(version, "-")
	if groups := preRelease.FindStringSubmatch(pre); groups != nil {
		version += preNames[groups[1]] + groups[2]
	} else if pre != "" {
		version += ".dev0"
		local = pre + "." + local
	}
	parts := strings.FieldsFunc(strings.ToLower(local), func(r rune) bool { return r == '.' })
	return strings.TrimSuffix(version+"+"+strings.Join(parts, "."), "+")
}

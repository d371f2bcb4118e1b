// Release builds allsum's archives, packages, wheels and checksums.
//
//	go run -C tools ./release
//
// The same source, version and Go toolchain give the same bytes.
package main

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/tools/internal/build"
)

const sumsFile = "SHA256SUMS"

func main() {
	log.SetFlags(0)
	log.SetPrefix("release: ")
	version := flag.String("version", "", "the `version`, such as v1.2.3 (default: from git)")
	only := flag.String("only", "", "build only these `targets`, such as linux-amd64,darwin-arm64")
	out := flag.String("out", "build/release", "the `directory` to write to, from the repository's root")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q", flag.Arg(0))
	}
	if err := run(*version, *only, *out); err != nil {
		log.Fatal(err)
	}
}

func run(version, only, out string) error {
	chosen, err := build.Choose(only)
	if err != nil {
		return err
	}
	if err := os.Chdir(".."); err != nil {
		return err
	}
	if _, err := os.Stat("cmd/allsum"); err != nil {
		return errors.New("run it in the repository's root, as go run -C tools ./release")
	}
	s, err := build.Describe(".", version)
	if err != nil {
		return err
	}
	return source{s}.release(chosen, out)
}

// A source is the tree that is released.
type source struct{ build.Source }

// release writes the targets' files to out, in place of an earlier release's.
func (s source) release(targets []build.Target, out string) error {
	if err := errors.Join(os.MkdirAll(out, 0o755), removeRelease(out)); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "allsum-release-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	shared, err := s.sharedFiles(scratch)
	if err != nil {
		return err
	}
	var sums strings.Builder
	for _, t := range targets {
		outputs, err := s.outputs(t, shared, scratch)
		if err != nil {
			return err
		}
		for _, o := range outputs {
			sum, err := create(filepath.Join(out, o.name), o.write)
			if err != nil {
				return fmt.Errorf("%s: %w", o.name, err)
			}
			fmt.Fprintf(&sums, "%x  %s\n", sum, o.name)
			log.Print(filepath.Join(out, o.name))
		}
	}
	return os.WriteFile(filepath.Join(out, sumsFile), []byte(sums.String()), 0o644)
}

// An artifact is one file of a release.
type artifact struct {
	name  string
	write func(io.Writer) error
}

// outputs compiles a target in a scratch directory, and returns its files.
func (s source) outputs(t build.Target, shared []file, scratch string) ([]artifact, error) {
	program, err := s.Command(t, scratch)
	if err != nil {
		return nil, err
	}
	files := slices.Concat([]file{{"bin/allsum", program, 0o755}}, shared)
	base := fmt.Sprintf("allsum-%s-%s", strings.TrimPrefix(s.Version, "v"), t)
	all := []artifact{{base + ".tar.gz", func(w io.Writer) error { return s.writeArchive(w, base, files) }}}
	if t.OS != "linux" || t.Static {
		return all, nil
	}
	for _, format := range []string{"deb", "rpm"} {
		all = append(all, artifact{base + "." + format, func(w io.Writer) error { return s.writePackage(w, format, t, files) }})
	}
	wheel, err := s.Wheel(t, program, scratch)
	if errors.Is(err, build.ErrNoCompiler) {
		log.Printf("no wheel for %s: %v", t, err)
		return all, nil
	}
	if err != nil {
		return nil, err
	}
	return append(all, artifact{wheel.Name(), wheel.Write}), nil
}

// removeRelease removes a directory's checksum file, and the files that it lists.
func removeRelease(dir string) error {
	sums, _ := os.ReadFile(filepath.Join(dir, sumsFile)) // there may be none
	for line := range strings.Lines(string(sums) + "  " + sumsFile) {
		_, name, _ := strings.Cut(line, "  ")
		name = strings.TrimSpace(name)
		if name == sumsFile || strings.HasPrefix(name, "allsum-") {
			if err := os.Remove(filepath.Join(dir, filepath.Base(name))); err != nil && !errors.Is(err, os.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

// create writes a file, and returns its checksum.
func create(path string, write func(io.Writer) error) ([]byte, error) {
	f, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	if err := errors.Join(write(io.MultiWriter(f, hash)), f.Close()); err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	return hash.Sum(nil), nil
}

// Package internal tells which allsum a program was built with. It lies above the
// other packages because go:embed reaches only downwards.
package internal

import (
	"bytes"
	"cmp"
	"embed"
	"hash/crc32"
	"io/fs"
	"runtime/debug"
	"strings"
	"sync"
)

// source is the code on which ranks must agree: what they send each other, how they cut
// it up, how they lay out shared memory, and what allsum check expects of a result.
// Build constraints do not apply, so it is the same on all platforms.
//
//go:embed backend/cpu/*.go backend/cpu/*/*.go backend/gpu/*.go backend/gpu/ipc/*.go backend/gpu/kernels/*.go
//go:embed coll/*.go conformance/*.go elem/t*.go engine/*.go lists/*.go wire/*.go wire/*/*.go
//go:embed job/blame/*.go job/fault/*.go job/monitor/*.go job/rendezvous/*.go job/shrink/*.go
var source embed.FS

// ProtocolVersion returns a number that ranks must share to form a job. It is a
// checksum of the source, so nobody has to raise it.
var ProtocolVersion = sync.OnceValue(func() int { return checksum(source) })

// checksum leaves out tests, blank lines, lines of comment and the form of line ends.
func checksum(files fs.FS) int {
	var sum uint32
	_ = fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, _ error) error { // embedded files can always be read
		if entry.IsDir() || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		text, err := fs.ReadFile(files, path)
		code := text[:0]
		for line := range bytes.Lines(text) {
			if line = bytes.TrimSpace(line); !bytes.HasPrefix(line, []byte("//")) {
				code = append(code, line...)
			}
		}
		sum = crc32.Update(sum, crc32.IEEETable, code)
		return err
	})
	return int(sum)
}

// Release returns the version of allsum's module in this program, such as "v1.2.0",
// or "" if the build has not recorded one. It is for messages only.
func Release() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	for _, m := range append(info.Deps, &info.Main) {
		if version := cmp.Or(m.Replace, m).Version; m.Path == "github.com/allsum-go/allsum" && version != "(devel)" {
			return version
		}
	}
	return ""
}

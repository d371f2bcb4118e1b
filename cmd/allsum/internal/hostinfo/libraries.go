package hostinfo

import (
	"path/filepath"
	"strings"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
)

// loadVerbs looks for libibverbs as NCCL does: under two names, on the loader's path.
func loadVerbs() *Library {
	l := new(Library)
	accept := func(lib dl.Lib) error {
		if f := lib.Lookup("ibv_get_device_list"); f != 0 {
			l.Path, l.Version = realFile(f)
		}
		return nil
	}
	if dl.Load("libibverbs.so", accept) != nil {
		if err := dl.Search([]string{"libibverbs.so.1"}, []string{""}, accept); err != nil {
			l.Error = err.Error()
		}
	}
	return l
}

// realFile returns the file that holds a function, and the version in its name,
// as in libibverbs.so.1.14.50.0.
func realFile(f dl.Func) (path, version string) {
	path = f.File()
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if _, rest, _ := strings.Cut(filepath.Base(path), ".so."); strings.Contains(rest, ".") {
		version = rest
	}
	return path, version
}

// loadNCCL finds the NCCL that a check would use.
func loadNCCL(path string, cuda driver.Version) *Library {
	lib, err := nccl.Load(nccl.Wish{Path: path, Driver: cuda})
	if err != nil {
		return &Library{Error: err.Error()}
	}
	return &Library{Path: lib.Info().Path, Version: lib.Info().Version.String()}
}

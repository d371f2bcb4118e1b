package nccl

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"unsafe"

	"github.com/allsum-go/allsum/internal/accel/dl"
	"github.com/allsum-go/allsum/internal/accel/driver"
)

// oldest is the first version with bfloat16 and the average.
const oldest Version = 21000

// loaded is the process's one library. Two would share the environment, and
// so fight over the log.
var loaded struct {
	sync.Mutex
	*library
}

type library struct {
	info Info
	log  log

	mu       sync.Mutex
	settings *Settings // nil until fixed

	getVersion, getErrorString, getUniqueID              dl.Func
	commInitRank, commAsyncError, commDestroy, commAbort dl.Func
	groupStart, groupEnd                                 dl.Func
	ops                                                  [Recv + 1]dl.Func
}

// Load returns the NCCL in the named file or, if path is empty, the first one
// in the usual places that works with a driver of the given version.
func Load(path string, cuda driver.Version) (Library, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if l := loaded.library; l != nil {
		if path != "" && !sameFile(path, l.info.Path) {
			return nil, fmt.Errorf("NCCL library %q: this process has already loaded %s", path, l.info.Path)
		}
		return l, nil
	}
	l := new(library)
	accept := func(lib dl.Lib) error { return l.bind(lib, cuda) }
	if path == "" {
		if err := dl.Search("libnccl.so.2", searchDirs(os.Getenv), accept); err != nil {
			return nil, fmt.Errorf("no NCCL: %w; install the package libnccl2, or `pip install nvidia-nccl-cu%d`", err, cuda.Major())
		}
	} else if err := loadFile(path, accept); err != nil {
		return nil, fmt.Errorf("NCCL library %q: %w", path, err)
	}
	loaded.library = l
	return l, nil
}

// loadFile loads exactly that file, even if its name has no slash.
func loadFile(path string, accept func(dl.Lib) error) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	return dl.Load(path, accept)
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

// bind finds the library's functions, and refuses one that cannot work. It
// calls nothing that would make NCCL read its settings.
func (l *library) bind(lib dl.Lib, cuda driver.Version) error {
	funcs := map[string]*dl.Func{
		"ncclGetVersion":        &l.getVersion,
		"ncclGetErrorString":    &l.getErrorString,
		"ncclGetUniqueId":       &l.getUniqueID,
		"ncclCommInitRank":      &l.commInitRank,
		"ncclCommGetAsyncError": &l.commAsyncError,
		"ncclCommDestroy":       &l.commDestroy,
		"ncclCommAbort":         &l.commAbort,
		"ncclGroupStart":        &l.groupStart,
		"ncclGroupEnd":          &l.groupEnd,
	}
	for f, name := range funcNames {
		funcs[name] = &l.ops[f]
	}
	if err := lib.Bind(funcs); err != nil {
		return err
	}
	var version int32
	l.getVersion.Call(uintptr(unsafe.Pointer(&version)))
	if version < 10000 { // up to 2.8, the major version counted in thousands
		version = version/1000*10000 + version%1000
	}
	l.info = Info{Name: "nccl", Path: l.getVersion.File(), Version: Version(version)}
	if target, err := filepath.EvalSymlinks(l.info.Path); err == nil {
		l.info.Path = target
	}
	if l.info.Version < oldest {
		return fmt.Errorf("it is NCCL %v, and the oldest supported is %v", l.info.Version, oldest)
	}
	if built := builtFor(l.info.Path); built > cuda.Major() {
		return fmt.Errorf("the driver is too old for it: NCCL %v is built for CUDA %d, and the driver stops at CUDA %v", l.info.Version, built, cuda)
	}
	return nil
}

var banner = regexp.MustCompile(`\+cuda(\d\d)\.\d`)

// builtFor returns the major CUDA version in a library's banner, such as
// "2.28.9+cuda13.0", or 0. No function of NCCL tells.
func builtFor(path string) int {
	file, err := elf.Open(path)
	if err != nil {
		return 0
	}
	defer file.Close()
	section := file.Section(".rodata")
	if section == nil {
		return 0
	}
	constants, _ := section.Data()
	match := banner.FindSubmatch(constants)
	if match == nil {
		return 0
	}
	major, _ := strconv.Atoi(string(match[1]))
	return major
}

func (l *library) Info() Info { return l.info }
func (l *library) Flush()     { l.log.read() }

func (l *library) NewID() (ID, error) {
	var id ID
	err := l.check("ncclGetUniqueId", l.getUniqueID.Call(uintptr(unsafe.Pointer(&id))))
	return id, err
}

package nccl

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
)

// oldest is the first version with bfloat16 and the average.
const oldest Version = 21000

// loaded is the process's one library. There cannot be two, because both would read
// the same environment variables, and so write to the same log.
var loaded struct {
	sync.Mutex
	*library
}

type library struct {
	info Info
	log  log

	mu       sync.Mutex
	settings *Settings // nil until Apply

	getVersion, getErrorString, getUniqueID              dl.Func
	commInitRank, commAsyncError, commDestroy, commAbort dl.Func
	groupStart, groupEnd                                 dl.Func
	memAlloc, memFree, register, deregister              dl.Func // 0 before 2.19
	ops                                                  [Recv + 1]dl.Func
}

// LoadOptions say which library to load.
type LoadOptions struct {
	Path       string // if empty, Load searches the usual places for one that works with the driver
	Vendor     driver.Vendor
	Driver     driver.Version
	DriverFile string
	Wheel      bool // prefer the library in Python's wheel, as PyTorch does
}

// Load returns the process's library, which is the one that the first successful call loaded.
func Load(opts LoadOptions) (Library, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if l := loaded.library; l != nil {
		if opts.Path != "" && !sameFile(opts.Path, l.info.Path) {
			return nil, fmt.Errorf("NCCL library %q: this process has already loaded %s", opts.Path, l.info.Path)
		}
		return l, nil
	}
	l := new(library)
	accept := func(lib dl.Lib) error { return l.bind(lib, opts) }
	switch {
	case opts.Path != "":
		if err := loadFile(opts.Path, accept); err != nil {
			return nil, fmt.Errorf("NCCL library %q: %w", opts.Path, err)
		}
	case opts.Vendor == driver.AMD:
		// Look beside the driver first: RCCL from another ROCm would load a second HIP runtime.
		dirs := []string{filepath.Dir(opts.DriverFile), ""}
		if err := dl.Search([]string{"librccl.so.1", "librccl.so"}, dirs, accept); err != nil {
			return nil, fmt.Errorf("no RCCL: %w; install the package rccl", err)
		}
	default:
		if err := dl.Search([]string{"libnccl.so.2"}, searchDirs(os.Getenv, opts.Wheel), accept); err != nil {
			return nil, fmt.Errorf("no NCCL: %w; install the package libnccl2, or `pip install nvidia-nccl-cu%d`", err, opts.Driver.Major())
		}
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
func (l *library) bind(lib dl.Lib, opts LoadOptions) error {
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
	l.memAlloc = lib.Lookup("ncclMemAlloc")
	l.memFree = lib.Lookup("ncclMemFree")
	l.register = lib.Lookup("ncclCommRegister")
	l.deregister = lib.Lookup("ncclCommDeregister")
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
	if opts.Vendor == driver.AMD {
		l.info.Name = "rccl"
	} else if built := builtFor(l.info.Path); built > opts.Driver.Major() {
		return fmt.Errorf("the driver is too old for it: NCCL %v is built for CUDA %d, and the driver stops at CUDA %v",
			l.info.Version, built, opts.Driver)
	}
	return nil
}

var banner = regexp.MustCompile(`\+cuda(\d\d)\.\d`)

// builtFor returns the major CUDA version in a library's banner, such as
// "2.28.9+cuda13.0", or 0. NCCL has no function that returns it.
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

func (l *library) Notes() Notes { return l.log.currentNotes() }

func (l *library) NewID() (ID, error) {
	var id ID
	err := l.check("ncclGetUniqueId", l.getUniqueID.Call(uintptr(unsafe.Pointer(&id))))
	return id, err
}

func (l *library) Alloc(size int) (addr uintptr, err error) {
	if l.memAlloc == 0 || l.memFree == 0 || l.register == 0 || l.deregister == 0 {
		return 0, fmt.Errorf("%w: registered memory needs NCCL 2.19, and this is %v", errors.ErrUnsupported, l.info.Version)
	}
	err = l.check("ncclMemAlloc", l.memAlloc.Call(uintptr(unsafe.Pointer(&addr)), uintptr(size)))
	return addr, err
}

func (l *library) Free(addr uintptr) error { return l.check("ncclMemFree", l.memFree.Call(addr)) }

// Results of NCCL's functions.
const (
	systemError   = 2
	internalError = 3
	remoteError   = 6
	timeoutError  = 8
)

// A failure is an error code of NCCL, with what NCCL logged about it.
type failure struct {
	function string
	code     int32
	message  string
}

// check turns the result of the named function into an error.
func (l *library) check(function string, result uintptr) error {
	code := int32(result)
	if code == 0 {
		return nil
	}
	// The rest of the text tells the user to turn on the log. This error quotes the log already.
	text, _, _ := strings.Cut(dl.String(l.getErrorString.Call(uintptr(code))), " (run with")
	warnings := l.log.takeWarnings()
	if len(warnings) > 0 {
		text += ": " + strings.Join(warnings, "; ")
	}
	err := &failure{function, code, text}
	if len(warnings) > 0 { // one without says nothing, and may come from an abort
		l.log.editNotes(func(n *Notes) { n.Error = cmp.Or(n.Error, err.Error()) })
	}
	return err
}

func (f *failure) Error() string { return f.function + ": " + f.message }

// Is matches coll.ErrPeerLost for every code that a broken connection can give; which
// one depends on the thread of NCCL that notices it.
func (f *failure) Is(target error) bool {
	switch target {
	case coll.ErrNCCL:
		return true
	case coll.ErrNCCLRemote:
		return f.code == remoteError
	case coll.ErrPeerLost:
		return f.code == systemError || f.code == internalError || f.code == remoteError || f.code == timeoutError
	}
	return false
}

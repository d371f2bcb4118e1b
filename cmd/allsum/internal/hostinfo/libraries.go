package hostinfo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/verbs"
	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/wire"
)

// loader is the helper process that loads libraries, since one that talks to a faulty
// driver can crash or hang. Before each step it sends all that it has, and names the
// step. So the parent knows which library to blame if nothing more arrives.
var loader = &subproc.Helper[loadRequest, libraries]{Name: "hostinfo"}

// maxResponse is in bytes. A GPU takes about 600.
const maxResponse = 1 << 20

// A loadRequest says which libraries to load.
type loadRequest struct {
	Verbs   bool
	GPUs    bool   // NVML, then NCCL
	NoNCCL  bool   // stop after NVML
	Library string // NCCL's file
}

// The loader's steps.
const (
	stepVerbs = "libibverbs"
	stepNVML  = "NVML"
	stepNCCL  = "NCCL"
	stepDone  = "done"
)

// libraries is what the loader has learned so far.
type libraries struct {
	Step              string // the one that it has just begun
	Verbs, NVML, NCCL *Library
	Driver, CUDA      string
	GPUs              []GPU
	Denied            bool // NVML has more GPUs, which this process may not use
	NotChecked        []string
}

func (l *libraries) skip(what, why string) { l.NotChecked = append(l.NotChecked, what+": "+why) }

func (l libraries) addTo(h *Host) {
	h.Verbs, h.NVML, h.NCCL = l.Verbs, l.NVML, l.NCCL
	h.CUDA = l.CUDA
	h.GPUs = slices.Concat(h.GPUs, l.GPUs)
	h.NotChecked = slices.Concat(h.NotChecked, l.NotChecked)
	h.Driver = cmp.Or(l.Driver, h.Driver)
}

// Child returns at once, unless Collect started this process to load libraries:
// then it does that, and exits. Call it first in main.
func Child() { loader.Serve(loadLibraries) }

func loadLibraries(parent *subproc.Parent[loadRequest, libraries]) error {
	request, err := parent.Receive()
	if err != nil {
		return err
	}
	var l libraries
	begin := func(step string) {
		l.Step = step
		_ = parent.Send(l) // it fails only if the parent has gone, which ends this process
	}
	if request.Verbs {
		begin(stepVerbs)
		l.Verbs = loadVerbs()
	}
	if request.GPUs {
		begin(stepNVML)
		switch cuda := l.queryNVML(); {
		case request.NoNCCL:
		case cuda > 0:
			begin(stepNCCL)
			l.NCCL = loadNCCL(request.Library, cuda)
		default:
			l.skip("NCCL", "the driver's CUDA version is not known")
		}
	}
	begin(stepDone)
	return nil
}

// loadInChild runs the loader until it is done, or fails, or ctx ends.
func loadInChild(ctx context.Context, request loadRequest) (l libraries) {
	var child *subproc.Child[loadRequest, libraries]
	err := dl.Supported()
	if err == nil {
		child, err = loader.Start(subproc.Options{MaxResponse: maxResponse})
	}
	if err != nil {
		l.skip("libraries", err.Error())
		return l
	}
	defer child.Kill(time.Second)
	began := time.Now()
	child.Send(request)
	for l.Step != stepDone && err == nil {
		var next libraries
		if next, err = child.Receive(ctx); err == nil {
			l = next
		}
	}
	switch {
	case err == nil:
	case errors.Is(err, wire.ErrTooLong):
		l.failStep(request, fmt.Sprintf("its answer is longer than the limit of %d MiB", maxResponse>>20))
	case ctx.Err() != nil:
		l.failStep(request, fmt.Sprintf("it gave no answer within %v", time.Since(began).Round(100*time.Millisecond)))
	default:
		l.failStep(request, "it crashed")
	}
	return l
}

// failStep blames the library of the step that did not end, and skips the later steps.
func (l *libraries) failStep(request loadRequest, why string) {
	switch l.Step {
	case stepVerbs:
		l.Verbs = &Library{Error: why}
		if request.GPUs {
			l.skip(PartGPUs, "libibverbs failed first")
		}
	case stepNVML:
		l.NVML = &Library{Error: why}
		l.skip("NCCL", "NVML failed first")
	case stepNCCL:
		l.NCCL = &Library{Error: why}
	default:
		l.skip("libraries", noLoader)
	}
}

func loadVerbs() *Library {
	l := new(Library)
	err := verbs.Find(func(lib dl.Lib) error {
		if f := lib.Lookup("ibv_get_device_list"); f != 0 {
			l.Path, l.Version = realFile(f)
		}
		return nil
	})
	if err != nil {
		l.Error = err.Error()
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
	lib, err := nccl.Load(nccl.LoadOptions{Path: path, Driver: cuda})
	if err != nil {
		return &Library{Error: err.Error()}
	}
	return &Library{Path: lib.Info().Path, Version: lib.Info().Version.String()}
}

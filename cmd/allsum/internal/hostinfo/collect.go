package hostinfo

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
)

// Options say what to collect.
type Options struct {
	Library string // NCCL's file; empty to search
	NoGPUs  bool   // load neither NVML nor NCCL, which can take seconds

	// Timeout is the time that drivers have to answer. Zero means 40 s, since NVML
	// takes seconds to wake each GPU that is not in persistence mode.
	Timeout time.Duration
}

// readTimeout bounds each stage of reading sysfs, where a faulty device can block its reader.
const readTimeout = 5 * time.Second

// Collect returns this host's facts. It sends no packet. If ctx ends, or half
// of the time until its deadline passes, Collect returns what it has by then.
//
// Libraries are loaded only on a host with GPUs or RDMA ports, and only in a
// program that calls [Child].
func Collect(ctx context.Context, opts Options) Host {
	ctx, cancel := opts.withTimeout(ctx)
	defer cancel()
	return thisMachine().collect(ctx, opts)
}

func (o Options) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := cmp.Or(o.Timeout, 40*time.Second)
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	return context.WithTimeout(ctx, timeout)
}

// A Partial holds the facts that need no library, and so are quick to collect.
type Partial struct {
	host Host
	gpus gpubackend.Hardware
}

// Begin is the first half of [Collect], for a caller that cannot wait for the second.
func Begin(ctx context.Context) Partial { return thisMachine().begin(ctx) }

// Host returns the facts so far.
func (d Partial) Host() Host {
	h := d.host
	if h.GPUsOnBus > 0 || len(h.RDMA) > 0 {
		h.skip("libraries", "the check ended first")
	}
	return h
}

// Finish is the second half of [Collect].
func (d Partial) Finish(ctx context.Context, opts Options) Host {
	ctx, cancel := opts.withTimeout(ctx)
	defer cancel()
	return thisMachine().finish(ctx, d, opts)
}

// A machine is where a host's facts come from. Tests replace its parts.
type machine struct {
	root       fs.FS
	name       string
	env        map[string]string
	interfaces func() ([]Interface, error)
	limits     func() Limits
	access     func(path string) error // may this process read and write the file?
	load       func(context.Context, loadRequest) libraries
}

func thisMachine() machine {
	m := machine{
		root: os.DirFS("/"), env: map[string]string{},
		interfaces: kernelInterfaces, limits: processLimits, access: access, load: loadInChild,
	}
	m.name, _ = os.Hostname() // a host may have none
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		m.env[name] = value
	}
	return m
}

func (m machine) collect(ctx context.Context, opts Options) Host {
	return m.finish(ctx, m.begin(ctx), opts)
}

func (m machine) begin(ctx context.Context) Partial {
	system := runtime.GOOS + "/" + runtime.GOARCH + " " + m.text("proc/sys/kernel/osrelease")
	h := Host{Name: m.name, System: strings.TrimSpace(system)}
	h.gather(ctx, "interfaces", m.network)
	h.gather(ctx, "settings", m.settings)
	h.gather(ctx, "limits", func(h *Host) { h.Limits = m.effectiveLimits() })
	h.gather(ctx, "rated speeds", m.speeds)
	h.gather(ctx, PartRDMA, m.ports)
	h.gather(ctx, PartGIDs, m.gidTables)
	h.gather(ctx, "error counters", func(h *Host) { h.Counters = m.counters() })
	gpus, ok := within(ctx, func() gpubackend.Hardware { return gpubackend.FindHardware(m.root) })
	if !ok {
		h.skip(PartGPUs, noAnswer)
	}
	h.GPUsOnBus = gpus.NVIDIA + gpus.AMD
	if h.GPUsOnBus > 0 {
		h.gather(ctx, "the GPUs' driver", m.driver)
	}
	return Partial{h, gpus}
}

func (m machine) finish(ctx context.Context, d Partial, opts Options) Host {
	h := d.host
	request := loadRequest{Verbs: slices.ContainsFunc(h.RDMA, Port.Active), Library: opts.Library}
	switch visible, detail := d.gpus.Visible(m.lookupEnv); {
	case h.GPUsOnBus == 0 && opts.Library != "":
		h.skip("NCCL", "this host has no GPU")
	case h.GPUsOnBus == 0:
	case opts.NoGPUs:
		h.skip(PartGPUs, "not asked for")
	case !visible:
		h.skip(PartGPUs, detail)
	case d.gpus.NVIDIA == 0:
		h.gather(ctx, PartGPUs, m.amdGPUs)
	default:
		request.GPUs = true
	}
	m.addLibraries(ctx, &h, request)
	return h
}

// addLibraries adds what the libraries say, and then the GPUs' places on the PCI bus.
func (m machine) addLibraries(ctx context.Context, h *Host, request loadRequest) {
	var l libraries
	if request.Verbs || request.GPUs {
		l = m.load(ctx, request)
		l.addTo(h)
	}
	if len(h.GPUs) == 0 {
		return
	}
	h.gather(ctx, "the GPUs' places on the PCI bus", func(h *Host) {
		m.placeGPUs(h)
		if request.GPUs && !l.Denied {
			h.MissingGPUs = m.missingGPUs(h.GPUs)
		}
	})
	h.noteUncheckedGPUs()
}

// CollectGPUs returns the present state of the GPUs that this process may use, for
// [Host.MergeGPUs]. It returns none if they cannot be asked.
func CollectGPUs(ctx context.Context) []GPU {
	ctx, cancel := Options{}.withTimeout(ctx)
	defer cancel()
	m := thisMachine()
	var h Host
	h.gather(ctx, "interfaces", m.network) // for the GPUs' nearest NICs, as are the ports
	h.gather(ctx, PartRDMA, m.ports)
	gpus, _ := within(ctx, func() gpubackend.Hardware { return gpubackend.FindHardware(m.root) })
	if gpus.NVIDIA == 0 {
		h.gather(ctx, PartGPUs, m.amdGPUs)
	}
	m.addLibraries(ctx, &h, loadRequest{GPUs: gpus.NVIDIA > 0, NoNCCL: true})
	return h.GPUs
}

// gather runs a collector on a copy of h, and keeps the copy if it ends in time. A late
// collector goes on running, so none may write to a slice or map that h already has.
func (h *Host) gather(ctx context.Context, what string, collector func(*Host)) {
	clone := *h
	done, ok := within(ctx, func() Host {
		collector(&clone)
		return clone
	})
	if ok {
		*h = done
	} else {
		h.skip(what, noAnswer)
	}
}

// within returns the result of read, unless ctx ends or readTimeout passes first. A
// read that blocks in the kernel cannot be interrupted, so its goroutine is left behind.
func within[T any](ctx context.Context, read func() T) (result T, ok bool) {
	if ctx.Err() != nil {
		return result, false
	}
	done := make(chan T, 1)
	go func() { done <- read() }()
	select {
	case result = <-done:
		return result, true
	case <-ctx.Done():
	case <-time.After(readTimeout):
	}
	return result, false
}

func (m machine) lookupEnv(name string) (string, bool) {
	value, set := m.env[name]
	return value, set
}

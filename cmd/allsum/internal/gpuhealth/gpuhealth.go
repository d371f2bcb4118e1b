// Package gpuhealth tests one of NVIDIA's GPUs under load: its memory, its tensor cores, and its
// link to the host. It measures and compares bits; package rules judges the results.
//
// It needs only the driver. A test frees nothing, and is meant for a process of its own.
package gpuhealth

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
)

// A Result is what a test has found so far. A figure that was not measured is zero.
type Result struct {
	Model           string `json:"model"`
	Bus             string `json:"bus_id" redact:"-"`
	Multiprocessors int    `json:"multiprocessors,omitempty"`
	Shared          bool   `json:"shared,omitempty"` // another process uses the GPU

	VerifiedBytes int     `json:"verified_bytes,omitempty"`
	TFLOPS        float64 `json:"tflop_per_s,omitempty"`
	MemoryGB      float64 `json:"memory_gbyte_per_s,omitempty"` // read and written
	UploadGB      float64 `json:"upload_gbyte_per_s,omitempty"`
	DownloadGB    float64 `json:"download_gbyte_per_s,omitempty"`
	// Digest is that of the tensor cores' results. It is equal on all healthy GPUs of a model.
	Digest string `json:"digest,omitempty" redact:"-"`

	hostinfo.GPUReadings
	Wrong     []string `json:"wrong,omitempty"`      // what each part has found
	NotTested []string `json:"not_tested,omitempty"` // with the reason, in brackets
}

// A Test runs on a locked thread that is bound to its GPU.
type Test struct {
	Result
	gpu          driver.GPU
	architecture driver.Architecture
	monitor      *hostinfo.GPUMonitor // nil without NVML
	stream       driver.Stream
	began, ended driver.Event

	memoryTest *kernels.MemoryTest
	tensorTest *kernels.TensorTest // nil if the GPU is too old
	memory     uintptr             // most of what was free
	size       int
}

// A Step is a part of a test.
type Step struct {
	Doing string // such as "testing its memory"
	Run   func(*Test) error
	// Alone says that the GPUs of a host must take turns, because they share what is measured.
	Alone bool
	long  bool // the GPU is monitored while it runs, and not only after it
}

// Steps are all parts, in their order. The memory holds a pattern while the arithmetic heats the GPU.
var Steps = []Step{
	{Doing: "starting", Run: (*Test).startMonitor},
	{Doing: "taking its memory", Run: (*Test).prepare},
	{Doing: "computing at full power", Run: (*Test).testArithmetic, long: true},
	{Doing: "testing its memory", Run: (*Test).testMemory, long: true},
	{Doing: "copying to and from the host", Run: (*Test).testHostLink, Alone: true},
}

// New returns a test of an open GPU.
func New(gpu driver.GPU) *Test {
	return &Test{gpu: gpu, Result: Result{Model: gpu.Info().Model, Bus: gpu.Info().BusID}}
}

// Do runs a step, and brings the result up to date even if that fails. Meanwhile it passes the
// readings to report, from another goroutine, since the step may crash or hang.
func (t *Test) Do(step Step, report func(hostinfo.GPUReadings)) error {
	ctx, stop := context.WithCancel(context.Background())
	var monitoring sync.WaitGroup
	if step.long && t.monitor != nil {
		monitoring.Go(func() { t.monitorUntil(ctx, report) })
	}
	err := step.Run(t)
	stop()
	monitoring.Wait()
	var lost error
	if t.monitor != nil {
		t.GPUReadings, lost = t.monitor.Read()
	}
	return cmp.Or(err, lost)
}

func (t *Test) monitorUntil(ctx context.Context, report func(hostinfo.GPUReadings)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(200 * time.Millisecond):
			readings, _ := t.monitor.Read() // the reading after the step has the same error
			report(readings)
		}
	}
}

func (t *Test) prepare() (err error) {
	if t.architecture, err = t.gpu.Architecture(); err != nil {
		return err
	}
	t.Multiprocessors = t.architecture.Multiprocessors
	if t.stream, err = t.gpu.NewStream(); err != nil {
		return err
	}
	if t.began, err = t.gpu.NewEvent(); err != nil {
		return err
	}
	if t.ended, err = t.gpu.NewEvent(); err != nil {
		return err
	}
	if t.architecture.Major >= kernels.TensorMajor {
		if t.tensorTest, err = kernels.LoadTensorTest(t.gpu, t.stream, t.Multiprocessors); err != nil {
			return err
		}
	}
	if t.memoryTest, err = kernels.LoadMemoryTest(t.gpu, t.stream); err != nil {
		return err
	}
	return t.takeMemory()
}

func (t *Test) startMonitor() error {
	unseen := []string{"Xid errors, ECC errors and throttling"}
	if monitor, err := hostinfo.MonitorGPU(t.Bus); err == nil {
		t.monitor = monitor
		t.Shared = monitor.Processes() > 1
		unseen = monitor.Unseen()
	}
	for _, what := range unseen {
		t.NotTested = append(t.NotTested, what+" under load (NVML does not report them)")
	}
	return nil
}

// timed returns how long the GPU takes for the work that enqueue puts on the stream.
func (t *Test) timed(enqueue func() error) (time.Duration, error) {
	if err := cmp.Or(t.gpu.Record(t.began, t.stream), enqueue(), t.gpu.Record(t.ended, t.stream)); err != nil {
		return 0, err
	}
	if err := t.gpu.Sync(t.stream); err != nil {
		return 0, err
	}
	took, err := t.gpu.Elapsed(t.began, t.ended)
	return max(took, time.Microsecond), err
}

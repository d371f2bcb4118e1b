package gpuhealth

import (
	"cmp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
	"github.com/allsum-go/allsum/internal/testenv/gputest"
)

func TestComparisonNamesTheMultiprocessors(t *testing.T) {
	launch := func(odd ...int) []kernels.WarpResult {
		warps := make([]kernels.WarpResult, 10)
		for i := range warps {
			warps[i].Multiprocessor = i
			if slices.Contains(odd, i) {
				warps[i].Digest[31] = 1
			}
		}
		return warps
	}
	var healthy, faulty comparison
	healthy.add(0, launch())
	faulty.add(0, launch(0))
	if healthy.describeWrong() != "" || healthy.digest() != faulty.digest() {
		t.Errorf("got %+v and %+v", healthy, faulty)
	}
	faulty.add(0, launch(1, 2, 3, 4, 5, 6)) // a later majority does not count
	if got := faulty.describeWrong(); !strings.HasSuffix(got, "in 7 of 20 results, on multiprocessor 0-6") {
		t.Error(got)
	}
}

// A corrupting GPU flips a bit in its own memory, just before the next download.
type corrupting struct {
	driver.GPU
	armed bool
}

func (c *corrupting) Download(dst []byte, src uintptr, s driver.Stream) error {
	if c.armed {
		c.armed = false
		if err := flip(c.GPU, src+40_000, s); err != nil {
			return err
		}
	}
	return c.GPU.Download(dst, src, s)
}

func flip(gpu driver.GPU, addr uintptr, s driver.Stream) error {
	value := make([]byte, 1)
	err := cmp.Or(gpu.Download(value, addr, s), gpu.Sync(s))
	value[0] ^= 4
	return cmp.Or(err, gpu.Upload(addr, value, s), gpu.Sync(s))
}

// onRealGPU runs all steps, and calls plant once the memory has its first pattern.
func onRealGPU(t *testing.T, plant func(*Test) error) Result {
	t.Helper()
	gputest.Real(t)
	runtime.LockOSThread()
	d, err := gpubackend.LoadDriver()
	if err != nil {
		t.Fatal(err)
	}
	gpu, err := d.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	test := New(&corrupting{GPU: gpu})
	err = gpu.Bind()
	for i, step := range Steps {
		began := time.Now()
		if err = cmp.Or(err, test.Do(step, func(hostinfo.GPUReadings) {})); err == nil && i == 1 {
			err = plant(test)
		}
		if err != nil {
			t.Fatalf("%s: %v", step.Doing, err)
		}
		t.Logf("%s: %v", step.Doing, time.Since(began))
	}
	t.Logf("%+v", test.Result)
	if err := gpu.Free(test.memory); err != nil {
		t.Fatal(err)
	}
	return test.Result
}

func TestRealGPU(t *testing.T) {
	healthy := onRealGPU(t, func(*Test) error { return nil })
	if len(healthy.Wrong) > 0 || healthy.VerifiedBytes == 0 || healthy.TFLOPS == 0 || healthy.UploadGB == 0 || healthy.Watts == 0 || healthy.Shared {
		t.Errorf("got %+v", healthy)
	}
	faulty := onRealGPU(t, func(test *Test) error {
		gpu := test.gpu.(*corrupting)
		gpu.armed = true
		return flip(gpu.GPU, test.memory+uintptr(test.size-8), test.stream)
	})
	if wrong := faulty.Wrong; len(wrong) != 2 || !strings.Contains(wrong[0], " in 1 of ") || !strings.Contains(wrong[1], "wrong bits 0x4 in 1 of ") {
		t.Errorf("with two wrong bits, got %q", wrong)
	}
	if faulty.Digest != healthy.Digest {
		t.Errorf("the digest was %s, and then %s", healthy.Digest, faulty.Digest)
	}
}

package gpu_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

// onAMD is a rank on a host where AMD's GPUs have been found.
func onAMD(ctx context.Context, cfg allsum.Config, _ []string) error {
	drv, err := gpubackend.Hardware{AMD: 2}.LoadDriver()
	if err != nil {
		return err
	}
	lib, err := nccl.Load(nccl.LoadOptions{Vendor: drv.Vendor(), Driver: drv.Version(), DriverFile: drv.File()})
	if err != nil {
		return err
	}
	dev, err := gpubackend.Open(drv, cfg.Rank%drv.Count(), lib)
	if err != nil {
		return err
	}
	cfg.Device = new(allsum.Device(coll.Hide(&coll.DeviceRef{Device: dev})))
	if info := gpu.Describe(cfg.Device); drv.Vendor() != driver.AMD || info.Library != "rccl" || info.CUDAVersion != "6.3" {
		return fmt.Errorf("opened %+v", info)
	}
	if _, err := gpu.LoadKernel(cfg.Device, "", "any"); !errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("PTX was not refused: %w", err)
	}
	return errors.Join(jobtest.Joined(verifyOnAMD)(ctx, cfg, nil), dev.Close())
}

func verifyOnAMD(ctx context.Context, g *allsum.Group, _ []string) error {
	// With kernels, the last would be verified on the GPU.
	cases := append(conformance.Quick(g.Size(), 1000), conformance.Case{Kind: coll.AllReduce, Type: elem.Int32, Op: elem.Sum, N: 1 << 20})
	var result conformance.Result
	if err := result.Run(ctx, g, conformance.Arrays, cases); err != nil || result.Elements > 0 {
		return errors.Join(err, fmt.Errorf("wrong: %v", result.Wrong))
	}
	s, err := gpu.NewStream(ctx, g)
	if err != nil {
		return err
	}
	data, err := gpu.AllocRegistered[int32](s, 1)
	if err != nil {
		return err
	}
	graph, err := s.Capture(func() error { return s.Enqueue(allsum.AllReduce(data, allsum.Sum)) })
	if err != nil {
		return err
	}
	sum := []int32{1}
	if err := errors.Join(data.CopyFrom(sum), graph.Launch(), s.Sync(ctx), data.CopyTo(sum)); err != nil || int(sum[0]) != g.Size() {
		return errors.Join(err, fmt.Errorf("the graph's sum is %d", sum[0]))
	}
	return nil
}

func TestAMDOnTheDouble(t *testing.T) {
	if testing.Short() {
		t.Skip("-short leaves out the double")
	}
	for _, gpus := range []string{"3", "1"} {
		env := gputest.DoubleAMD(t)
		// Only ROCM_PATH leads to the libraries.
		prefix, dir := t.TempDir(), strings.TrimPrefix(env[0], "DOUBLE_DIR=")
		if err := os.Symlink(dir, filepath.Join(prefix, "lib")); err != nil {
			t.Fatal(err)
		}
		(&jobtest.Job{Program: "amd", Size: 3, Env: append(env, gputest.GPUs+"="+gpus, "LD_LIBRARY_PATH=", "ROCM_PATH="+prefix)}).Run(t)
	}
}

// The real runtime has every function that is bound, or it would not get as far as hipInit.
func TestRealHIPWithoutAGPU(t *testing.T) {
	prefix := need.Prefix(t, "hip", "lib/libamdhip64.so")
	job := &jobtest.Job{Program: "amd", Size: 1, Env: []string{"ROCM_PATH=" + prefix, "ROCR_VISIBLE_DEVICES="}}
	text := job.Start(t, 0).Wait().Text
	for _, want := range []string{prefix + "/lib/libamdhip64.so", "(hipError", "/dev/kfd", `ROCR_VISIBLE_DEVICES is ""`} {
		if !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
}

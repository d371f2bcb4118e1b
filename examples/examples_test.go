// Package examples_test runs the examples as real jobs of several processes.
package examples_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

// bin holds the programs. ALLSUM_TEST_BIN names prebuilt ones, for a host without Go.
var bin = os.Getenv("ALLSUM_TEST_BIN")

func TestMain(m *testing.M) {
	if bin == "" {
		var err error
		if bin, err = os.MkdirTemp("", "allsum-examples"); err != nil {
			panic(err)
		}
		defer os.RemoveAll(bin)
		if out, err := exec.Command("go", "build", "-o", bin, "./...").CombinedOutput(); err != nil {
			panic(fmt.Sprintf("%v\n%s", err, out))
		}
	}
	m.Run()
}

type outcome struct {
	stdout, stderr string
	code           int
}

func runOne(t *testing.T, env []string, program string, args ...string) outcome {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, filepath.Join(bin, program), args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		stderr.WriteString(err.Error())
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// runRanks runs size ranks, which must all succeed quietly, and returns what each printed.
func runRanks(t *testing.T, size int, run func(rank int) outcome) []string {
	t.Helper()
	printed := make([]string, size)
	var ranks sync.WaitGroup
	for rank := range size {
		ranks.Go(func() {
			o := run(rank)
			if o.code != 0 || o.stderr != "" {
				t.Errorf("rank %d exited %d:\n%s%s", rank, o.code, o.stdout, o.stderr)
			}
			printed[rank] = o.stdout
		})
	}
	ranks.Wait()
	if t.Failed() {
		t.FailNow()
	}
	t.Logf("rank 0 printed:\n%s", printed[0])
	return printed
}

// launch runs a job with the variables that a launcher sets.
func launch(t *testing.T, size int, program string, args ...string) []string {
	t.Helper()
	host, port, _ := net.SplitHostPort(jobtest.FreeAddr(t))
	return runRanks(t, size, func(rank int) outcome {
		return runOne(t, []string{
			fmt.Sprint("RANK=", rank), fmt.Sprint("LOCAL_RANK=", rank), fmt.Sprint("WORLD_SIZE=", size),
			"MASTER_ADDR=" + host, "MASTER_PORT=" + port,
		}, program, args...)
	})
}

func onEachBackend(t *testing.T, test func(t *testing.T, backend string)) {
	t.Run("cpu", func(t *testing.T) { test(t, "cpu") })
	t.Run("nccl", func(t *testing.T) {
		if _, err := gpu.Count(); err != nil {
			need.MissingGPU(t, err)
		}
		test(t, "nccl")
	})
}

func expect(t *testing.T, printed, pattern string) {
	t.Helper()
	if !regexp.MustCompile(`\A(?:` + pattern + `)\z`).MatchString(printed) {
		t.Errorf("printed:\n%s\nwant a match for:\n%s", printed, pattern)
	}
}

func TestScatter(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend string) {
		for _, size := range []int{2, 5} {
			for rank, printed := range launch(t, size, "scatter", "--backend", backend) {
				want := fmt.Sprintf("world size %d, local rank %d, rank %[2]d\n", size, rank)
				if rank == 0 {
					want += `Result:\n(\[(77 ){9}77\]\n){10}`
				}
				expect(t, printed, want)
			}
		}
	})
}

func TestSmoke(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend string) {
		devices := 0
		if backend == "nccl" {
			devices, _ = gpu.Count()
		}
		want := fmt.Sprintf(`{"backend":%q,"cuda_devices":%d,"status":"passed","tensor_elements_per_rank":1048576,"world_size":3}`, backend, devices)
		if printed := launch(t, 3, "smoke", "--backend", backend, "--require-world-size", "3"); !slices.Equal(printed, []string{want + "\n", "", ""}) {
			t.Errorf("printed %q, want %s from rank 0", printed, want)
		}
	})
}

func TestTwoNode(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend string) {
		host, port, _ := net.SplitHostPort(jobtest.FreeAddr(t))
		transport := map[string]string{"cpu": `(shm|tcp).*`, "nccl": `.*nccl/\w+.*`}[backend]
		for rank, printed := range runRanks(t, 2, func(rank int) outcome {
			return runOne(t, nil, "twonode", "--backend", backend, "--rank", strconv.Itoa(rank), "--master_addr", host, "--master_port", port, "--interface", "lo")
		}) {
			expect(t, printed, fmt.Sprintf(`rank %d of 2, master %s:%s, interface lo, backend %s\n`+
				`before: +\[(%d ?){10}\]\nafter: +\[(3 ?){10}\]\nexpected: +\[(3 ?){10}\]\ntransport: %s\nPASSED\n`,
				rank, host, port, backend, rank+1, transport))
		}
	})
}

func TestStepLog(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend string) {
		for rank, printed := range launch(t, 2, "steplog", "--backend", backend) {
			step := fmt.Sprintf(`\[\d\d:\d\d:\d\d\.\d{3}\] \[rank %d\] `, rank)
			want := "(" + step + ".+\n)+" + step + "left the all-reduce with 3, expecting 3\n(" + step + ".+\n)+"
			if rank == 0 {
				want += "dist_smoke_ok\n"
			}
			expect(t, printed, want)
		}
	})
}

func TestBroadcast(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend string) {
		args, shape := []string{"--backend", backend, "--warmup", "1", "--iters", "3"}, `\[5476,4096\] \(~45MB\)`
		if backend == "cpu" { // at full size, the ranks need 5 GB between them
			args = append(args, "--rows", "250")
			shape = `\[250,4096\] \(~2MB\)`
		}
		expect(t, strings.Join(launch(t, 8, "broadcast", args...), ""), `world=8 owner=3 shape=`+shape+
			` all_ranks_bitwise_ok=True padded_allgather=[\d.]+ms broadcast=[\d.]+ms allgatherv=[\d.]+ms speedup=[\d.]+x\n`)
	})
}

func TestWorkQueue(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend string) {
		for _, c := range []struct{ size, limit, primes int }{{1, 10_000, 1229}, {4, 100_000, 9592}, {3, 10, 4}} {
			printed := launch(t, c.size, "workqueue", "--backend", backend, "--limit", strconv.Itoa(c.limit))
			want := fmt.Sprintf(`%d primes below %d; tasks done by each rank: \[(\d+ ?){%d}\]\n`, c.primes, c.limit, c.size)
			expect(t, strings.Join(printed, ""), want)
		}
	})
}

func TestTrainMatchesOneProcess(t *testing.T) { onEachBackend(t, trainMatchesOneProcess) }

func trainMatchesOneProcess(t *testing.T, backend string) {
	// last returns the last step's figures. A rank whose weights are off has exited with 3.
	last := func(size int, args ...string) (loss, accuracy float64) {
		printed := launch(t, size, "train", append(args, "--backend", backend)...)[0]
		expect(t, printed, fmt.Sprintf(`(step .+\n){5}world size %d: the weights are within \S+ of one process's\n`, size))
		if _, err := fmt.Sscanf(strings.Split(printed, "\n")[4], "step 400 loss %f accuracy %f", &loss, &accuracy); err != nil {
			t.Fatal(err)
		}
		return loss, accuracy
	}
	want, accuracy := last(1)
	if accuracy < 95 {
		t.Errorf("one process gets %.1f%% of the samples right", accuracy)
	}
	sizes := map[string][]int{"cpu": {2, 3, 7}, "nccl": {2}}[backend]
	for _, size := range sizes {
		if loss, _ := last(size); math.Abs(loss-want) > 2e-4 {
			t.Errorf("%d ranks end with a loss of %v, and one with %v", size, loss, want)
		}
	}
	last(sizes[len(sizes)-1], "--samples", "1") // the other ranks have none
}

func TestShrinkTrainsOnAfterAKill(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend string) {
		for victim, rest := range map[string]string{"0": "1 2 3", "2": "0 1 3"} {
			printed := runRanks(t, 1, func(int) outcome { return runOne(t, nil, "shrink", "--backend", backend, "--kill", victim) })[0]
			expect(t, printed, fmt.Sprintf(`.*rank %s on .* ended without closing the group\nranks \[%s\] go on\n`+
				`after 200 steps on 3 ranks: y = 3.000 x \+ 2.000\n`, victim, rest))
		}
	})
}

func TestExitCodes(t *testing.T) {
	for _, test := range []struct {
		env     string
		command string
		code    int
		stderr  string
	}{
		{"CUDA_VISIBLE_DEVICES=", "smoke", 0, ""},
		{"CUDA_VISIBLE_DEVICES=", "steplog --backend nccl", 2, "no usable GPU"},
		{"", "smoke --backend cpu --require-world-size 2", 1, "world size is 1"},
		{"", "smoke --backend mpi", 64, `"mpi"`},
		{"", "smoke --tensor-elements many", 64, `"many"`},
		{"", "smoke extra", 64, `"extra"`},
		{"", "train --steps 0", 64, "--steps 0"},
		{"", "workqueue --limit 0", 64, "--limit 0"},
		{"", "shrink --kill 4", 64, "--kill 4"},
		{"", "twonode", 64, "--rank"},
		{"", "twonode --backend cpu --rank 2", 64, "2"},
		{"", "broadcast --backend cpu", 64, "--owner 3"},
		{"RANK=4 WORLD_SIZE=4", "steplog", 64, "RANK"},
		{"RANK=0 WORLD_SIZE=3 MASTER_ADDR=" + jobtest.FreeAddr(t), "scatter --backend cpu", 64, "3 ranks"},
	} {
		words := strings.Fields(test.command)
		if o := runOne(t, strings.Fields(test.env), words[0], words[1:]...); o.code != test.code || !strings.Contains(o.stderr, test.stderr) {
			t.Errorf("%s %s: exit %d, want %d and %q in:\n%s", test.env, test.command, o.code, test.code, test.stderr, o.stderr)
		}
	}
}

package e2e

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/store"
)

// capped starts allsum with 256 MiB of memory and 5 s of processor time. If it
// exceeds either, it dies, and so does not exit with the code of a refusal.
func capped(t *testing.T, env []string, args ...string) *process {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux, whose limit on data covers mapped memory")
	}
	const script = `ulimit -d 262144 && ulimit -t 5 && exec "$0" "$@"`
	return start(t, nil, slices.Concat(env, []string{"GOMAXPROCS=2", "sh", "-c", script, allsum}, args)...)
}

func TestOversizedInputIsRefusedUnderACap(t *testing.T) {
	t.Parallel()
	report := filepath.Join(t.TempDir(), "sparse.json")
	if err := os.Truncate(write(t, report, "{"), 1<<36); err != nil {
		t.Fatal(err)
	}
	const slurm = "SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST="
	hollow := write(t, report+"2", `{"schema":1,"status":"passed","stages":[],"findings":[`+strings.Repeat("{},", 2_000_000)+"{}]}")
	for _, c := range []struct{ env, args, says string }{
		{"", "check --rank 0 --world-size 2000000000", "16384"},
		{"RANK=0 WORLD_SIZE=1000000", "check", "16384"},
		{"", "run --nproc-per-node 2000000000 true", "4096"},
		{"", "run --nnodes 2000000000 true", "65536"},
		{"", "run --ssh false --hosts 127.[0-255].[0-255].[1-254] true", "more than"},
		{"", "run --ssh false --hostfile /dev/zero true", "4 MiB"},
		{slurm + "127.[0-255].[0-255].[1-254]", "check", "more than"},
		{"", "report " + report, "128 MiB"},
		{"", "report " + hollow, "nearly empty"},
	} {
		t.Run(strings.Fields(c.args)[0], func(t *testing.T) { capped(t, strings.Fields(c.env), strings.Fields(c.args)...).exits(64, c.says) })
	}
}

func TestHostFileOfAnyShapeIsReadUnderACap(t *testing.T) {
	t.Parallel()
	line := func(first, repeated, last string) string {
		return first + strings.Repeat(repeated, (1<<20-8)/len(repeated)) + last
	}
	for says, text := range map[string]string{
		"no host":              strings.Repeat("\n", 4<<20),
		"longer than 1 MiB":    strings.Repeat("a ", 2<<20),
		"more than 4096 ranks": line("", "a,", ""),
		"longer than 253":      line("a", "[1]", ""),
		"a1 has more than":     line("a[", "1,", "1]"),
	} {
		capped(t, nil, "run", "--ssh", "false", "--hostfile", write(t, t.TempDir()+"/hosts", text), "true").exits(64, says)
	}
}

func TestEndlessSettingsAreCutUnderACap(t *testing.T) {
	t.Parallel()
	capped(t, []string{"NCCL_CONF_FILE=/dev/zero"}, "check", "--backend", "cpu", "--tensor-elements", "64", "--json").
		exits(0).matches("settings past the first 1 MiB of /dev/zero")
}

// Clients announce long values, and never send them. Together the lengths are many
// times the memory that the process may have.
func TestLengthsAloneCostTheStoreNoMemory(t *testing.T) {
	t.Parallel()
	addr := jobtest.FreeAddr(t)
	rank := func(n string) *process {
		return capped(t, nil, "check", "--backend", "cpu", "--tensor-elements", "64", "--rank", n, "--master-addr", addr)
	}
	first := rank("0")
	first.says("Waiting for")
	for i := range 200 {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		const helloAndSet = "\x00\xce\xf7\x85\x3c" + "\x01\x01\x00\x00\x00\x00\x00\x00\x00k"
		length := []uint64{store.MaxValueLen, 1 << 40}[i%2]
		if _, err := conn.Write(binary.LittleEndian.AppendUint64([]byte(helloAndSet), length)); err != nil {
			t.Fatal(err)
		}
		if length > store.MaxValueLen {
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
				t.Fatalf("after a length past the limit, Read = %v", err)
			}
		}
	}
	rank("1").exits(0)
	first.exits(0)
}

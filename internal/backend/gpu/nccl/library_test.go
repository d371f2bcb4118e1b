package nccl

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

// buildDouble compiles testdata/double.c, and returns the library's path.
func buildDouble(t *testing.T, version int) string {
	t.Helper()
	if err := dl.Supported(); err != nil {
		t.Skip(err)
	}
	path := filepath.Join(t.TempDir(), "libnccl.so.2")
	cc := exec.Command(need.Program(t, "cc"), "-shared", "-fPIC", fmt.Sprintf("-DVERSION=%d", version), "-o", path, "testdata/double.c")
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return path
}

func TestBindings(t *testing.T) {
	path := buildDouble(t, 22809)
	l := new(library)
	if err := loadFile(path, func(lib dl.Lib) error { return l.bind(lib, LoadOptions{Driver: 13000}) }); err != nil {
		t.Fatal(err)
	}
	if info := l.Info(); !sameFile(info.Path, path) || info.Version.String() != "2.28.9" {
		t.Errorf("Info = %+v", info)
	}
	logPath := filepath.Join(t.TempDir(), "log")
	t.Setenv("NCCL_DEBUG", "INFO")
	t.Setenv("NCCL_DEBUG_FILE", logPath)
	t.Setenv("NCCL_HOSTID", "")
	l.Apply(Settings{HostID: "first", Interface: "=lo"})
	l.Apply(Settings{HostID: "second"})
	if leaked := os.Getenv("NCCL_HOSTID"); leaked != "" {
		t.Errorf("child processes would inherit NCCL_HOSTID=%s", leaked)
	}

	id, err := l.NewID()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := l.Init(id, 1, 9); !errors.Is(err, coll.ErrNCCL) || errors.Is(err, coll.ErrUnavailable) {
		t.Errorf("a CUDA error at the start gave %v", err)
	}
	c, err := l.Init(id, 1, 8)
	if err != nil {
		t.Fatal(err)
	}
	if got := c.Transports(); got != nil {
		t.Errorf("before any traffic, Transports = %q", got)
	}
	err = c.Connect([]Op{
		{Func: AllReduce, Src: 1, Dst: 2, Count: 1<<32 + 5, Type: elem.BFloat16, Op: elem.Max},
		{Func: ReduceScatter, Src: 1, Dst: 2, Count: 3, Type: elem.Float64, Op: elem.Min},
		{Func: Reduce, Src: 1, Dst: 2, Count: 3, Type: elem.Float32, Op: elem.Avg, Peer: 5},
		{Func: Broadcast, Src: 1, Dst: 2, Count: 3, Type: elem.Float16, Peer: 5},
		{Func: AllGather, Src: 1, Dst: 2, Count: 3, Type: elem.Uint64},
		{Func: Send, Src: 1, Count: 3, Type: elem.Int8, Peer: 2},
		{Func: Recv, Dst: 2, Count: 3, Type: elem.Int32, Peer: 6},
		{Func: AllReduce, Src: 1, Dst: 2, Count: 3, Type: elem.Bool, Op: elem.And},
		{Func: AllReduce, Src: 1, Dst: 2, Count: 3, Type: elem.Bool, Op: elem.Or},
		{Func: ReduceScatter, Src: 1, Dst: 2, Count: 3, Type: elem.Complex64, Op: elem.Avg},
		{Func: AllGather, Src: 1, Dst: 2, Count: 3, Type: elem.Complex128},
	}, 88)
	if err != nil {
		t.Fatal(err)
	}
	if got := c.Transports(); !slices.Equal(got, []string{"nccl/socket"}) {
		t.Errorf("Transports = %q", got)
	}
	err = c.Launch([]Op{{Func: Send, Peer: 9}, {Func: Recv}}, 88)
	if err == nil || err.Error() != "ncclSend: invalid usage" || errors.Is(err, coll.ErrPeerLost) {
		t.Errorf("a refused send gave %v", err)
	}
	err = c.Err()
	if !errors.Is(err, coll.ErrPeerLost) || err.Error() != "NCCL: remote process exited: Connection closed by remote peer" {
		t.Errorf("Err = %v", err)
	}
	c.Abort()

	logged, _ := os.ReadFile(logPath)
	got := slices.DeleteFunc(strings.Split(strings.TrimSpace(string(logged)), "\n"), func(line string) bool {
		return strings.Contains(line, " NCCL ")
	})
	want := []string{
		"init rank 1 of 8, host first, interface =lo",
		"start",
		"allreduce 1>2 n=4294967301 type=9 op=2 on 77/88",
		"reducescatter 1>2 n=3 type=8 op=3 on 77/88",
		"reduce 1>2 n=3 type=7 op=4 root=5 on 77/88",
		"broadcast 1>2 n=3 type=6 root=5 on 77/88",
		"allgather 1>2 n=3 type=5 on 77/88",
		"send 1 n=3 type=0 to=2 on 77/88",
		"recv 2 n=3 type=2 from=6 on 77/88",
		"allreduce 1>2 n=3 type=1 op=3 on 77/88",
		"allreduce 1>2 n=3 type=1 op=2 on 77/88",
		"reducescatter 1>2 n=6 type=7 op=4 on 77/88",
		"allgather 1>2 n=48 type=0 on 77/88",
		"end",
		"start", "end",
		"abort 77",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("calls (-want +got):\n%s", diff)
	}
}

func TestLoadRefuses(t *testing.T) {
	text := filepath.Join(t.TempDir(), "notes.txt")
	if err := os.WriteFile(text, []byte(strings.Repeat("no library ", 20)), 0o666); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		path string
		cuda driver.Version
		want string
	}{
		{buildDouble(t, 22809), 12080, "driver is too old for it: NCCL 2.28.9 is built for CUDA 13, and the driver stops at CUDA 12.8"},
		{buildDouble(t, 2708), 13000, "it is NCCL 2.7.8"},
		{text, 13000, "ELF"},
		{"libc.so.6", 13000, "No such file"}, // a file in this directory, not one on the loader's path
	} {
		_, err := Load(LoadOptions{Path: test.path, Driver: test.cuda})
		if err == nil || !strings.Contains(err.Error(), test.want) || !strings.Contains(err.Error(), `"`+test.path+`"`) {
			t.Errorf("Load(%q) = %v, want the path and %q", test.path, err, test.want)
		}
	}
}

func TestSearchSkipsUnusableLibraries(t *testing.T) {
	old, good, empty := filepath.Dir(buildDouble(t, 2708)), filepath.Dir(buildDouble(t, 22809)), t.TempDir()
	l := new(library)
	accept := func(lib dl.Lib) error { return l.bind(lib, LoadOptions{Driver: 13000}) }
	if err := dl.Search([]string{"libnccl.so.2"}, []string{empty, old, good}, accept); err != nil || l.info.Version != 22809 {
		t.Errorf("Search = %v, with %+v", err, l.info)
	}
	err := dl.Search([]string{"libnccl.so.2"}, []string{empty, old}, accept)
	if err == nil || !strings.Contains(err.Error(), old+"/libnccl.so.2: it is NCCL 2.7.8") || !strings.Contains(err.Error(), empty) {
		t.Errorf("without a good one, Search = %v", err)
	}
	err = dl.Search([]string{"libnothing.so.9"}, []string{"", empty}, accept)
	if want := "libnothing.so.9 was not found (looked in the loader's path, " + empty + ")"; err == nil || err.Error() != want {
		t.Errorf("Search = %v, want %s", err, want)
	}
}

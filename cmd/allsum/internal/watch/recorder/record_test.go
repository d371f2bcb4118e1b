package recorder

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

// dump writes a record of group "1" from lines of: number, number of transfer, state, size, name.
// The entries are as PyTorch 2.11 writes them for NCCL.
func dump(lines ...string) []byte {
	var entries []string
	for i, line := range lines {
		f := strings.SplitN(line, " ", 5)
		tensors := `"input_sizes":[],"input_dtypes":[]`
		if f[3] != "-" {
			tensors = `"input_sizes":[` + f[3] + `],"input_dtypes":["Float"]`
		}
		isTransfer := strings.Contains(f[4], "send") || strings.Contains(f[4], "recv")
		entries = append(entries, fmt.Sprintf(
			`{"process_group":["1","undefined"],"collective_seq_id":%s,"p2p_seq_id":"%s","state":%q,%s,"profiling_name":"nccl:%s",`+
				`"is_p2p":%t,"time_created_ns":%d,"time_discovered_completed_ns":null}`, f[0], f[1], f[2], tensors, f[4], isTransfer, i+1))
	}
	return []byte(`{"pg_config":{"1":{"ranks":"[3, 5, 7]"}},"entries":[` + strings.Join(entries, ",") + `]}`)
}

func read(t *testing.T, lines ...string) judge.Rank {
	t.Helper()
	var d Dump
	if err := json.Unmarshal(dump(lines...), &d); err != nil {
		t.Fatal(err)
	}
	job := judge.Job{Ranks: make([]judge.Rank, 8)}
	d.AddTo(&job, 5)
	return job.Ranks[5]
}

func TestProgressIsAtTheFirstCallThatHasNotEnded(t *testing.T) {
	p := read(t, "1 0 completed [4] broadcast", "2 0 started [2,3] all_reduce", "3 0 scheduled [1] all_reduce_barrier").Progress[0]
	want := judge.Call{Kind: "all_reduce", Type: "float32", Count: 6, Shape: "2 x 3"}
	if p.Issued != 3 || p.Done != 1 || p.Queued != 1 || p.Call != want {
		t.Errorf("got %+v", p)
	}
}

func TestWithoutTimingNoCallCountsAsQueued(t *testing.T) {
	if p := read(t, "1 0 completed [4] all_reduce", "2 0 scheduled [4] all_reduce").Progress[0]; p.Done != 1 || p.Queued != 0 {
		t.Errorf("got %+v", p)
	}
}

func TestABatchHasTheStateOfItsLastEntry(t *testing.T) {
	r := read(t,
		"7 0 scheduled [1] _broadcast_oop", "7 0 scheduled [2] _broadcast_oop", "7 0 completed - ALLGATHER_coalesced",
		"7 1 scheduled [4] send 1->2", "7 1 scheduled [4] recv 1<-0", "7 1 completed - coalesced",
		"7 2 completed [4] send 1->0",
		"7 3 scheduled [4] send 1->2", "7 3 scheduled [4] recv 1<-0", "7 3 started - coalesced")
	if p := r.Progress[0]; p.Issued != 7 || p.Done != 7 || p.Call != (judge.Call{Kind: "all_gather"}) {
		t.Errorf("got %+v", p)
	}
	var pending []string
	for _, transfer := range r.Transfers {
		pending = append(pending, fmt.Sprint(transfer.Call.Kind, transfer.Peer))
	}
	if !slices.Equal(pending, []string{"send7", "recv3"}) {
		t.Errorf("pending: %v", pending)
	}
}

func TestSizesThatDifferByRightAreNotCompared(t *testing.T) {
	for name, want := range map[string]int64{"all_to_all": 0, "gather": 0, "scatter": 0, "all_reduce_barrier": 0, "_reduce_scatter_base": 9} {
		if got := read(t, "1 0 completed [9] "+name).Progress[0].Call.Count; got != want {
			t.Errorf("%s: a count of %d, want %d", name, got, want)
		}
	}
}

func FuzzDump(f *testing.F) {
	f.Add(dump("1 0 started [2,3] all_reduce", "1 1 scheduled [4] send 1->2", "1 1 started - coalesced"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var d Dump
		if json.Unmarshal(data, &d) != nil {
			return
		}
		job := judge.Job{Ranks: make([]judge.Rank, 4)}
		d.AddTo(&job, 1)
		for _, finding := range job.Diagnose(0).Findings {
			if slices.ContainsFunc(finding.Ranks, func(rank int) bool { return rank < 0 || rank >= 4 }) {
				t.Errorf("it names %v", finding.Ranks)
			}
		}
	})
}

package status

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/store"
)

// The job joins through Config.Store, with a client of a store that the observer can read.
func TestStatusShowsWhoIsMissingFromASubgroup(t *testing.T) {
	t.Parallel()
	server, err := store.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	client, err := store.Dial(t.Context(), server.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	observed := make(chan struct{})
	var ranks sync.WaitGroup
	for rank := range 3 {
		ranks.Go(func() {
			g, err := allsum.Join(t.Context(), allsum.Config{Rank: rank, Size: 3, LocalSize: 3, Store: client, CallSites: true})
			if rank == 1 {
				<-observed
			}
			_, subErr := g.Subgroup(t.Context(), []int{0, 1, 2})
			if err = cmp.Or(err, subErr, g.Close()); err != nil {
				t.Error(err)
			}
		})
	}
	defer ranks.Wait()
	defer close(observed)

	observer := &Observer{Addr: server.Addr().String(), Timeout: time.Minute}
	var job Job
	for deadline := time.Now().Add(time.Minute); job.State != Waiting && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if jobs := observer.Observe(t.Context()).Jobs; len(jobs) > 0 {
			job = jobs[0]
		}
	}
	if !slices.Equal(job.Culprits, []int{1}) {
		t.Fatalf("got %+v", job)
	}
	calls := job.Ranks[0].Calls
	if last := calls[len(calls)-1]; last.Call != "subgroup" || !strings.Contains(last.Site, "subgroup_test.go") {
		t.Errorf("rank 0's calls are %+v", calls)
	}
	for _, fold := range job.Folds {
		if fold.State == blame.Waiting && fold.Call.Call != "subgroup" {
			t.Errorf("ranks %v wait in %+v", fold.Ranks, fold.Call)
		}
	}
}

package rendezvous

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// The literals were written by the first release. While this test passes, ranks of
// that release and of this one can tell each other that their versions differ.
func TestFormatOfTheFirstRelease(t *testing.T) {
	const prefix = "allsum/job/AAAAAAAAAAAAAAAAAAAAAAAAAA/"
	for _, c := range []struct{ got, want string }{
		{ours.attemptKey(), "allsum/job/attempt"},
		{ours.recordKey(), "allsum/job/running"},
		{ours.logKey(), prefix + "log"},
		{ours.missingKey(), prefix + "missing"},
		{ours.acksKey(), prefix + "heard"},
		{ours.replyKey("R"), prefix + "reply/R"},
		{string(ours.announcement(nil)), "AAAAAAAAAAAAAAAAAAAAAAAAAAdaf14ebd32d89a8210d60a51e5647743"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}

	s := stateOf([]byte(`
18f2d507c1f12cfb0a01544dc95328cd{"Card":{"ID":"R","Version":3,"Rank":1,"Size":4,"Name":"a","Host":0,"Cores":null,"PID":7,"LocalRank":0,"Port":0}}
01746da2f8261017d665c9bd254c815b{"Quit":{"Rank":1,"Waited":1000000000,"Canceled":true}}
42bdc5f7fea112e99df4d550c99394ac{"Outsider":2}
`))
	if len(s.requests) != 1 || s.quit == nil || *s.quit != (quit{1, time.Second, true}) || !s.wrongToken[2] {
		t.Fatalf("the log reads as %+v", s)
	}
	if r := s.requests[0]; r.ID != "R" || r.Version != 3 || r.Rank != 1 || r.Size != 4 || r.String() != "pid 7 on a" {
		t.Errorf("the request reads as %#v", r)
	}

	const signed = `1b1debbdafc6291518453299b925957b{"Fault":{"Reason":"join.version","Culprits":[1],"Call":"join","Text":"why"}}`
	answer, _ := ours.secret.Verify(ours.replyKey("R"), []byte(signed))
	var r reply
	if err := json.Unmarshal(answer, &r); err != nil || r.Fault == nil {
		t.Fatalf("the reply reads as %+v (%v)", r, err)
	}
	if f := r.Fault; f.Reason != fault.VersionMismatch || !slices.Equal(f.Culprits, []int{1}) || f.Call != "join" || f.Text != "why" {
		t.Errorf("the reply's fault reads as %#v", f)
	}
}

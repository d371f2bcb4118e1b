package launch

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/internal/job/fault"
)

func TestWhoIsAtFaultForAnUnreachedMaster(t *testing.T) {
	hosts := []hostfile.Host{{Name: "m"}, {Name: "a"}, {Name: "b"}}
	stuck := dialStatus{Error: "why", Reason: fault.Dropped}
	for _, c := range []struct {
		dials []dialStatus
		want  []string
	}{
		{[]dialStatus{{}, stuck, stuck}, []string{"m"}},
		{[]dialStatus{{}, {}, stuck}, []string{"b"}},
		{[]dialStatus{{}, stuck}, []string{"m", "a"}},
		{[]dialStatus{{}, {}}, nil},
	} {
		f := blameUnreached(hosts[:len(c.dials)], c.dials, 1)
		if (f == nil) != (c.want == nil) {
			t.Errorf("%v: got %+v, want %q", c.dials, f, c.want)
		} else if f != nil && (!slices.Equal(f.Hosts, c.want) || f.Reason != fault.Dropped) {
			t.Errorf("%v: got %s on %q, want %q", c.dials, f.Reason, f.Hosts, c.want)
		}
	}
}

func TestDialStatusIsSentOncePerChange(t *testing.T) {
	n := &node{launcher: newLauncherConn(nil), assignment: assignment{Masters: []string{"m"}}}
	refused := errors.New("refused")
	dropped := errors.Join(refused, fmt.Errorf("b %w", errNoAnswer))
	for _, err := range []error{nil, refused, refused, dropped, dropped, nil, nil} {
		n.setDialStatus(t.Context(), err)
	}
	close(n.launcher.events)
	var got []dialStatus
	for e := range n.launcher.events {
		got = append(got, *e.Dial)
	}
	if want := []dialStatus{{Error: "refused"}, {Error: "refused; b " + errNoAnswer.Error(), Reason: fault.Dropped}, {}}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

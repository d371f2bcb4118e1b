package status

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/job/rendezvous"
)

// Whatever ranks answer, one on each line, the view shows them all, and does nothing to a terminal.
func FuzzAnswers(f *testing.F) {
	f.Add([]byte(`{"Status":{"Groups":[{"Issued":1,"Recent":[{"Index":1,"Seq":1,"Site":"\u001b[2J"}],"Turn":1,"Age":9000000000}]},"Waits":99}
{"Status":{"Rank":1,"Groups":[{"ID":5,"Members":[[1,2,1]],"Turn":1,"Age":9000000000,"Recvs":[2],"Pair":{}}],"Gone":[[2,1,0]]},"Flight":[{"Call":"x"}]}`))
	f.Add([]byte(`{"Status":{"Dead":[7]},"Verdict":{"Reason":"rank.died","Culprits":[7,-1],"Text":"why"}}`))
	home := &rendezvous.HostInfo{Name: "a"}
	s := &rendezvous.Observation{Size: 3, Cards: []rendezvous.RankInfo{{HostInfo: home, PID: 1}, {HostInfo: home, PID: 2}, {HostInfo: home, PID: 3}}}
	f.Fuzz(func(t *testing.T, lines []byte) {
		answers := make([]answer, s.Size)
		for rank, line := range bytes.SplitN(lines, []byte{'\n'}, s.Size) {
			answers[rank] = parseAnswer(rank, line)
		}
		v := View{Jobs: []Job{formedJob(s, answers)}}
		var text strings.Builder
		if err := v.WriteText(&text, 1); err != nil || strings.Contains(text.String(), "\x1b") || len(v.Jobs[0].Ranks) != s.Size {
			t.Errorf("%q (%v)", &text, err)
		}
		if _, err := json.Marshal(v); err != nil {
			t.Error(err)
		}
	})
}

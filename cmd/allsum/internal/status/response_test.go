package status

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/job/rendezvous"
)

// Whatever the ranks respond, one on each line, the view shows all ranks, and holds no escape sequence.
func FuzzResponses(f *testing.F) {
	f.Add([]byte(`{"Status":{"Groups":[{"Issued":1,"Recent":[{"Index":1,"Seq":1,"Site":"\u001b[2J"}],"InCall":true,"Age":9000000000}]},"Waits":99}
{"Status":{"Rank":1,"Groups":[{"ID":5,"Members":[{"First":1,"Count":2,"Step":1}],"InCall":true,"Age":9000000000,"Recvs":[2],"P2P":{}}],"Gone":[{"First":2,"Count":1}]},"History":[{"Call":"x"}]}`))
	f.Add([]byte(`{"Status":{"Dead":[7]},"Verdict":{"Reason":"rank.died","Culprits":[7,-1],"Text":"why"}}`))
	host := &rendezvous.HostInfo{Name: "a"}
	s := &rendezvous.Observation{Size: 3, Ranks: []rendezvous.RankInfo{{HostInfo: host, PID: 1}, {HostInfo: host, PID: 2}, {HostInfo: host, PID: 3}}}
	f.Fuzz(func(t *testing.T, lines []byte) {
		responses := make([]response, s.Size)
		for rank, line := range bytes.SplitN(lines, []byte{'\n'}, s.Size) {
			responses[rank] = parseResponse(rank, line)
		}
		v := View{Jobs: []Job{formedJob(s, responses)}}
		var text strings.Builder
		if err := v.WriteText(&text, 1); err != nil || strings.Contains(text.String(), "\x1b") || len(v.Jobs[0].Ranks) != s.Size {
			t.Errorf("%q (%v)", &text, err)
		}
		if _, err := json.Marshal(v); err != nil {
			t.Error(err)
		}
	})
}

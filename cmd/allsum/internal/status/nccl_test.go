package status

import (
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/ras/rastest"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

func rasSample(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("../watch/ras/testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// textWithRAS adds the job at a RAS service to a view, and returns the view's text.
func textWithRAS(t *testing.T, v *View, addr string) string {
	t.Helper()
	finder := Finder{Store: Observer{Timeout: time.Minute}, RASAddr: addr}
	finder.addRAS(t.Context(), v)
	var text strings.Builder
	if err := v.WriteText(&text, -1); err != nil {
		t.Fatal(err)
	}
	t.Log("\n" + text.String())
	return text.String()
}

func TestJobOfRAS(t *testing.T) {
	stuck := rasSample(t, "stuck.json")
	for name, c := range map[string]struct {
		answers []string
		want    string
	}{
		"stuck":   {[]string{stuck}, `^WAITING  rank 2 on 127.0.0.1 is stuck.* rank 2 +127.0.0.1 +outside +pid 805\n.*numbered as.*no stacks`},
		"moving":  {[]string{stuck, strings.ReplaceAll(stuck, `"AllReduce": `, `"AllReduce": 1`)}, `^RUNNING  its ranks keep launching`},
		"equal":   {[]string{strings.ReplaceAll(stuck, `"AllReduce": 5`, `"AllReduce": 6`)}, `^UNKNOWN  .*they compute, or hang`},
		"extra":   {[]string{rasSample(t, "extra.json")}, `^WAITING  rank 1 launched 1 broadcast more.*cannot tell.*ranks 0,2 +127.0.0.1 +still`},
		"old":     {[]string{rasSample(t, "stuck.txt") + "\x1b[2J"}, `^UNKNOWN  allsum cannot judge.*\n  Rank 2 has launched up to operation 5[^\x1b]*$`},
		"garbled": {[]string{stuck[:500]}, `^the store at .*NCCL's RAS service at .*makes no sense`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			text := textWithRAS(t, &View{Error: "nothing listens there"}, rastest.Serve(t, c.answers...))
			if !regexp.MustCompile("(?s)" + c.want).MatchString(text) {
				t.Errorf("want %s", c.want)
			}
		})
	}
}

func TestRASAddsNoJobThatIsShown(t *testing.T) {
	for _, name := range []string{"stuck.json", "stuck.txt"} {
		v := &View{Jobs: []Job{{Ranks: []Rank{{PID: 803}}}}}
		textWithRAS(t, v, rastest.Serve(t, rasSample(t, name)))
		if len(v.Jobs) != 1 || v.RASError != "" {
			t.Errorf("%s: got %+v", name, v)
		}
	}
}

func TestOnlyAClosedPortOfRASGoesUnmentioned(t *testing.T) {
	if text := textWithRAS(t, &View{}, jobtest.FreeAddr(t)); text != "" {
		t.Errorf("got %q", text)
	}
	other := rastest.Listen(t, func(conn net.Conn, _ int) { _, _ = io.WriteString(conn, "hello\n") })
	if text := textWithRAS(t, &View{}, other); !strings.Contains(text, "another program") {
		t.Errorf("got %q", text)
	}
}

package reporttest

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// A Browser is Chromium in a network namespace of its own, from which no network can be reached.
// It is driven over a pipe, in the DevTools protocol.
type Browser struct {
	t        *testing.T
	commands *os.File
	replies  *bufio.Reader
	dir      string
	id       int
	session  string
	loaded   bool
	requests []string
}

type object = map[string]any

// NewBrowser starts a browser that ends with the test.
func NewBrowser(t *testing.T) *Browser {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out Chromium")
	}
	chromium, host := need.Program(t, "chromium"), netns.New(t, 1).Hosts[0]
	b := &Browser{t: t, dir: t.TempDir()}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 5*time.Minute)
	// On a host of the test network everyone is root, for whom Chromium has no sandbox.
	cmd := host.Command(ctx, chromium, append(strings.Fields("--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --hide-scrollbars "+
		"--disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage --disable-crash-reporter --remote-debugging-pipe"),
		"--user-data-dir="+filepath.Join(b.dir, "profile"), "about:blank")...)
	childCommands, commands, err := os.Pipe()
	b.must(err)
	replies, childReplies, err := os.Pipe()
	b.must(err)
	b.commands = commands
	b.replies = bufio.NewReader(replies)
	cmd.ExtraFiles = []*os.File{childCommands, childReplies}
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + b.dir}
	b.must(cmd.Start())
	childCommands.Close()
	childReplies.Close()
	t.Cleanup(func() {
		commands.Close() // which ends it
		_ = cmd.Wait()
		replies.Close()
		cancel()
	})

	var target struct{ TargetID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &target)
	var attached struct{ SessionID string }
	b.call("Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true}, &attached)
	b.session = attached.SessionID
	for _, domain := range []string{"Page", "Network", "Log"} {
		b.call(domain+".enable", nil, nil)
	}
	return b
}

func (b *Browser) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// next reads a message, and returns its result if it is the reply to the last command.
func (b *Browser) next() json.RawMessage {
	b.t.Helper()
	data, err := b.replies.ReadBytes(0)
	b.must(err)
	var m struct {
		ID            int
		Method        string
		Result, Error json.RawMessage
		Params        struct {
			Request struct{ URL string }
			Entry   struct{ Level, Text string }
		}
	}
	b.must(json.Unmarshal(data[:len(data)-1], &m))
	switch {
	case m.Error != nil:
		b.t.Fatalf("Chromium: %s", m.Error)
	case m.Method == "Page.loadEventFired":
		b.loaded = true
	case m.Method == "Network.requestWillBeSent" && !strings.HasPrefix(m.Params.Request.URL, "data:"):
		b.requests = append(b.requests, m.Params.Request.URL)
	case m.Params.Entry.Level == "error":
		b.t.Errorf("Chromium: %s", m.Params.Entry.Text)
	}
	return m.Result
}

func (b *Browser) call(method string, params object, result any) {
	b.t.Helper()
	b.id++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  object `json:"params,omitempty"`
	}{b.id, b.session, method, params})
	b.must(err)
	_, err = b.commands.Write(append(command, 0))
	b.must(err)
	var reply json.RawMessage
	for reply == nil {
		reply = b.next()
	}
	if result != nil {
		b.must(json.Unmarshal(reply, result))
	}
}

// Open shows a page in a window of a given width in pixels. It checks that the page loads
// nothing, runs nothing and fits, and that no label of a chart is cut off or covered
// by another.
func (b *Browser) Open(html string, width int) {
	b.t.Helper()
	path := filepath.Join(b.dir, "report.html")
	b.must(os.WriteFile(path, []byte(html), 0o600))
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}, nil)
	b.loaded = false
	b.requests = nil
	b.call("Page.navigate", object{"url": "file://" + path}, nil)
	for !b.loaded {
		b.next()
	}
	for _, flaw := range Eval[[]string](b, flaws) {
		b.t.Errorf("at a width of %d: %s", width, flaw)
	}
	if len(b.requests) != 1 {
		b.t.Errorf("the page asked for %q", b.requests)
	}
}

// flaws is a script that returns what is wrong with the layout of a page.
const flaws = `(() => {
	const flaws = [...document.querySelectorAll('script, i, iframe, img')].map(e => 'there is ' + e.outerHTML)
	if (document.documentElement.scrollWidth > innerWidth) flaws.push('the page is wider than the window')
	for (const svg of document.querySelectorAll('svg')) {
		const frame = svg.getBoundingClientRect(), slack = 2, seen = []
		for (const label of svg.querySelectorAll('text')) {
			const a = label.getBoundingClientRect()
			if (a.left < frame.left - slack || a.right > frame.right + slack || a.top < frame.top - slack || a.bottom > frame.bottom + slack)
				flaws.push(label.textContent + ' is cut off')
			for (const [text, b] of seen)
				if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > slack && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > slack)
					flaws.push(label.textContent + ' covers ' + text)
			seen.push([label.textContent, a])
		}
	}
	return flaws
})()`

// Eval returns the value of an expression in JavaScript.
func Eval[T any](b *Browser, expression string) T {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value T }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", object{"expression": expression, "returnByValue": true}, &reply)
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, reply.ExceptionDetails)
	}
	return reply.Result.Value
}

// Shows checks that a reader sees each phrase.
func (b *Browser) Shows(phrases ...string) {
	b.t.Helper()
	text := strings.Join(strings.Fields(Eval[string](b, "document.body.innerText")), " ")
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			b.t.Errorf("the page lacks %q in %.3000s", phrase, text)
		}
	}
}

// Screenshot returns the whole page. With go test -artifacts it is also kept, as name.png.
func (b *Browser) Screenshot(name string) image.Image {
	b.t.Helper()
	clip := Eval[object](b, "({x: 0, y: 0, width: innerWidth, height: document.documentElement.scrollHeight, scale: 1})")
	var shot struct{ Data []byte }
	b.call("Page.captureScreenshot", object{"captureBeyondViewport": true, "clip": clip}, &shot)
	b.must(os.WriteFile(filepath.Join(b.t.ArtifactDir(), name+".png"), shot.Data, 0o600))
	screenshot, err := png.Decode(bytes.NewReader(shot.Data))
	b.must(err)
	return screenshot
}

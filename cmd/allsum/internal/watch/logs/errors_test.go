package logs

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// traceback returns what Python prints for an exception in train.py's function, at that line.
func traceback(function string, line int, exception string) string {
	return fmt.Sprintf(`Traceback (most recent call last):
  File "train.py", line 30, in <module>
    main()
  File "train.py", line %d, in %s
    raise KeyError(x)
          ^^^^^^^^^^^
%s
`, line, function, exception)
}

// prefixed puts a prefix before each line.
func prefixed(prefix, text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		b.WriteString(prefix + line)
	}
	return b.String()
}

const (
	peerLost    = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:9602."
	timedOut    = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=6, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, Timeout(ms)=10) ran for 11 milliseconds before timing out."
	errorLog    = "[rank2]:[E102 03:04:05.6 ProcessGroupNCCL.cpp:689] "
	cppFrames   = "Exception raised from run at x.cpp:1 (most recent call first):\nframe #0: c10::Error::Error() + 0x9d (0x7f in libc10.so)\n\n"
	during      = "\nDuring handling of the above exception, another exception occurred:\n\n"
	causedBy    = "\nThe above exception was the direct cause of the following exception:\n\n"
	remoteError = "NCCL error: remote process exited\nncclRemoteError: A call failed.\nLast error:\nsocketProgress: Connection closed"
)

func TestLastError(t *testing.T) {
	badBatch := traceback("load", 12, "ValueError: bad batch")
	ranked := func(text string) string { return prefixed("[rank2]: ", text) }
	for name, c := range map[string]struct{ output, text, innermost string }{
		"nothing":              {"step 1\nError: retrying\nValueError: a remark\n", "", ""},
		"bare":                 {badBatch + "wandb: done\n", "ValueError: bad batch", "load:12"},
		"with a prefix":        {ranked(badBatch), "ValueError: bad batch", "load:12"},
		"cut at the start":     {ranked(badBatch)[70:], "ValueError: bad batch", "load:12"},
		"only its end":         {"[rank2]: ValueError: bad batch", "ValueError: bad batch", ""},
		"after a bar":          {" 10%|#  |\r 20%|## |" + ranked(badBatch), "ValueError: bad batch", "load:12"},
		"of any name":          {traceback("load", 12, "data.Exhausted"), "data.Exhausted", "load:12"},
		"of several lines":     {ranked(badBatch + "in shard 3\n" + cppFrames), "ValueError: bad batch\nin shard 3", "load:12"},
		"then an abort":        {badBatch + "terminate called without an active exception\n", "ValueError: bad batch", "load:12"},
		"then a timeout":       {ranked(badBatch) + errorLog + "[Rank 2] " + timedOut, "ValueError: bad batch", "load:12"},
		"then one ignored":     {badBatch + "Exception ignored in: <function f>\n" + traceback("f", 1, "OSError: x"), "ValueError: bad batch", "load:12"},
		"caught":               {badBatch + strings.Repeat("step\n", 100), "", ""},
		"caught, and fatal":    {badBatch + ranked(traceback("step", 21, peerLost)), peerLost, "step:21"},
		"raised from":          {ranked(traceback("get", 5, "KeyError: 'x'") + causedBy + badBatch), "ValueError: bad batch", "load:12"},
		"a lost peer, wrapped": {ranked(traceback("step", 21, peerLost) + causedBy + badBatch), peerLost, "step:21"},
		"then cleanup fails":   {ranked(badBatch + during + traceback("close", 40, peerLost)), "ValueError: bad batch", "load:12"},
		"at an epoch's end":    {ranked(traceback("next", 3, "StopIteration") + during + traceback("step", 21, peerLost)), peerLost, "step:21"},
		"in a worker": {
			ranked(traceback("next", 3, "ValueError: Caught ValueError in DataLoader worker process 0.") + "Original " + badBatch),
			"ValueError: bad batch", "load:12",
		},
		"uncaught in C++": {"terminate called after throwing an instance of 'x'\n  what():  8 vs 4\n" + cppFrames, "8 vs 4", ""},
		"a crash": {
			"Fatal Python error: Segmentation fault\n\nThread 0x1 (most recent call first):\n  File \"a.py\", line 1 in wait\n\n" +
				"Current thread 0x2 (most recent call first):\n  File \"train.py\", line 12 in load\n  File \"train.py\", line 30 in <module>\n",
			"Fatal Python error: Segmentation fault", "load:12",
		},
		"the watchdog's timeout": {
			errorLog + "[Rank 2] " + timedOut + "\n" + errorLog + "Stack trace of the failed collective: \n#0 step from train.py:21\n#1 <module> from train.py:30\n\n" +
				ranked(traceback("later", 22, "torch.distributed.DistBackendError: NCCL communicator was aborted on rank 2.")),
			timedOut, "step:21",
		},
		"an error of NCCL": {
			errorLog + "[Rank 2] Collective WorkNCCL(SeqNum=5, OpType=ALLREDUCE) raised the following async exception: " + remoteError + "\n" + cppFrames,
			remoteError, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var text, innermost string
			if e := LastError([]byte(c.output)); e != nil {
				text = e.Text
				if len(e.Stack) > 0 {
					innermost = fmt.Sprint(e.Stack[0].Function, ":", e.Stack[0].Line)
				}
			}
			if text != c.text || innermost != c.innermost {
				t.Errorf("got %q at %q, want %q at %q, from:\n%s", text, innermost, c.text, c.innermost, c.output)
			}
		})
	}
}

func TestWarningsAreTheFirstDistinctOnes(t *testing.T) {
	var output strings.Builder
	for _, warning := range []string{"a", "a", "b : c", "d", "e"} {
		output.WriteString("\n[2026-01-02 03:04:05] node3:47:48 [0] misc/socket.cc:72 NCCL WARN " + warning + "\n")
	}
	if got := Warnings([]byte(output.String())); !slices.Equal(got, []string{"a", "b : c", "d"}) {
		t.Errorf("got %q", got)
	}
}

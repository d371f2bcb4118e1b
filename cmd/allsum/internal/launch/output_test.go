package launch

import (
	"os"
	"testing"
)

func TestLogThatCannotBeWrittenIsReportedOnce(t *testing.T) {
	readOnly, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer readOnly.Close()
	shown, notices := "", 0
	reader := &outputReader{log: readOnly, logFailed: func(error) { notices++ }, show: func(text []byte) { shown += string(text) }}
	reader.process([]byte("a\n"))
	reader.process([]byte("b\n"))
	if shown != "a\nb\n" || notices != 1 {
		t.Errorf("shown %q with %d notices, want both lines and one notice", shown, notices)
	}
}

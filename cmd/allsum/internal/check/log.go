package check

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// A logHandler writes lines such as "[15:04:05.000] [rank 3] message key=value". It
// writes each at once and whole, so that after a hang the last line shows where it is.
type logHandler struct {
	w     io.Writer
	rank  int
	level slog.Level
	attrs string
}

func newLogger(w io.Writer, rank int, verbose bool) *slog.Logger {
	level := slog.LevelWarn
	if verbose {
		level = slog.LevelDebug
	}
	return slog.New(logHandler{w: w, rank: rank, level: level})
}

func (h logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

func (h logHandler) Handle(_ context.Context, r slog.Record) error {
	r.Attrs(func(a slog.Attr) bool {
		h.attrs += " " + a.String()
		return true
	})
	message := r.Message
	if r.Level >= slog.LevelWarn && message != "" {
		message = strings.ToUpper(message[:1]) + message[1:]
	}
	_, err := fmt.Fprintf(h.w, "[%s] [rank %d] %s\n", r.Time.Format("15:04:05.000"), h.rank, report.Plain(message+h.attrs))
	return err
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, a := range attrs {
		h.attrs += " " + a.String()
	}
	return h
}

func (h logHandler) WithGroup(string) slog.Handler { return h }

package explain

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	pickle "github.com/kisielk/og-rek"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/recorder"
)

// These limits are far above a real dump, which has a few megabytes. A pickle can use
// one value in many places, and even within itself, so its size alone is no bound.
const (
	maxDumpBytes = 64 << 20
	maxDepth     = 8
	maxJSONBytes = 256 << 20 // of a pickle, with each value in every place that uses it
)

// dumpFile matches the name of a dump, to which PyTorch appends the rank.
var dumpFile = regexp.MustCompile(`(?:^|\D)(\d{1,6})(?:\.[a-z]+)*$`)

// A dumpID tells dumps apart: a rank has one for each backend.
type dumpID struct {
	rank    int
	backend string
}

// readDump adds a dump to the job. ToJSON converts its bytes, unless it is nil.
func (e *evidence) readDump(path string, r io.Reader, toJSON func([]byte) ([]byte, error)) error {
	rank, named := numberIn(dumpFile, filepath.Base(path))
	if !named || rank >= maxRanks {
		return errors.New("it is a dump, but its name does not end in its rank, as trace_3 does")
	}
	data, err := io.ReadAll(io.LimitReader(r, maxDumpBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxDumpBytes {
		return fmt.Errorf("it is a dump of more than %d MiB", maxDumpBytes>>20)
	}
	if toJSON != nil {
		if data, err = toJSON(data); err != nil {
			return err
		}
	}
	var dump recorder.Dump
	if err := json.NewDecoder(bytes.NewReader(data)).Decode(&dump); err != nil {
		return err
	}
	return e.addDump(rank, &dump)
}

func (e *evidence) addDump(rank int, dump *recorder.Dump) error {
	e.growTo(rank + 1)
	for _, group := range dump.Groups {
		highest := slices.Max(append(group.Members(), 0))
		if highest >= maxRanks {
			return fmt.Errorf("it is a dump with a rank %d", highest)
		}
		e.growTo(highest + 1)
	}
	if len(dump.Entries) == 0 { // that is no proof that the rank made no call
		return errors.New("it is a dump without calls, as when TORCH_FR_BUFFER_SIZE is 0")
	}
	backend, _, _ := strings.Cut(dump.Entries[0].Name, ":")
	id := dumpID{rank, backend}
	if e.dumps[id] {
		return fmt.Errorf("it is a second dump of rank %d", rank)
	}
	e.dumps[id] = true
	dump.AddTo(&e.job, rank)
	return nil
}

// pickleToJSON converts a pickle of plain data. One that refers to Python's code is
// refused: nothing in a pickle is ever run.
func pickleToJSON(data []byte) ([]byte, error) {
	value, err := pickle.NewDecoder(bytes.NewReader(data)).Decode()
	if err != nil {
		return nil, err
	}
	dropOldFrames(value)
	return appendJSON(nil, value, maxDepth)
}

// dropOldFrames drops the Python stacks of the calls that ended long before the dump.
// They are nine tenths of the work on it.
func dropOldFrames(dump any) {
	const recent = 64
	keys, _ := dump.(map[any]any)
	entries, _ := keys["entries"].([]any)
	for _, entry := range entries[:max(len(entries)-recent, 0)] {
		if entry, _ := entry.(map[any]any); entry["state"] == "completed" {
			delete(entry, "frames")
		}
	}
}

var errNotPlain = errors.New("it is a pickle, but not of a flight recorder's plain data")

// appendJSON appends an unpickled value, which may have that many levels.
func appendJSON(text []byte, value any, depth int) (_ []byte, err error) {
	if depth == 0 || len(text) > maxJSONBytes {
		return nil, errNotPlain
	}
	switch value := value.(type) {
	case pickle.None:
		return append(text, "null"...), nil
	case bool, int64, *big.Int, float64, string:
		encoded, err := json.Marshal(value)
		return append(text, encoded...), err
	case pickle.Tuple:
		return appendJSON(text, []any(value), depth)
	case []any:
		text = append(text, '[')
		for _, item := range value {
			if text, err = appendJSON(text, item, depth-1); err != nil {
				return nil, err
			}
			text = append(text, ',')
		}
		return closeWith(text, ']'), nil
	case map[any]any:
		text = append(text, '{')
		for key, item := range value {
			if text, err = appendJSON(text, key, depth-1); err != nil {
				return nil, err
			}
			if text, err = appendJSON(append(text, ':'), item, depth-1); err != nil {
				return nil, err
			}
			text = append(text, ',')
		}
		return closeWith(text, '}'), nil
	}
	return nil, errNotPlain
}

// closeWith ends a list or an object, without the comma after its last item.
func closeWith(text []byte, bracket byte) []byte {
	return append(bytes.TrimSuffix(text, []byte(",")), bracket)
}

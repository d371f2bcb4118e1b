package rendezvous

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

const keyPrefix = "allsum/"

// keys names one job's entries in the store.
type keys string

func jobKeys(jobID string) keys { return keys(keyPrefix + jobID + "/") }

func (k keys) attempt() string { return string(k) + "attempt" }
func (k keys) notice() string  { return string(k) + "running" }

// An attempt is one roll call. Its entries in the store lie under its random id,
// and are sealed with a key that derives from that id and the job's token. So no
// entry counts in another attempt, or in another place of this one.
type attempt struct {
	keys
	id     string
	secret auth.Key
}

// idSize is the length of what rand.Text returns.
const idSize = 26

func newAttempt(k keys, token auth.Key) attempt { return attemptOf(k, token, rand.Text()[:idSize]) }

func attemptOf(k keys, token auth.Key, id string) attempt {
	return attempt{k, id, token.Derive(string(k) + id)}
}

// announcement returns the attempt's id, and a sealed text to go with it.
func (a attempt) announcement(text []byte) []byte {
	return append([]byte(a.id), a.secret.Sign("announcement", text)...)
}

// announced reads an announcement. If that is not under this token, the attempt
// that it returns is one of which the chair believes nothing; and if it is no
// announcement at all, the attempt's id is empty.
func announced(k keys, token auth.Key, value []byte) (a attempt, text []byte, ours bool) {
	if len(value) < idSize+auth.SignatureSize {
		return attempt{}, nil, false
	}
	a = attemptOf(k, token, string(value[:idSize]))
	text, ours = a.secret.Verify("announcement", value[idSize:])
	return a, text, ours
}

func (a attempt) key(name ...string) string {
	return fmt.Sprint(a.keys, a.id, "/", strings.Join(name, "/"))
}

func (a attempt) log() string              { return a.key("log") }
func (a attempt) missing() string          { return a.key("missing") }
func (a attempt) table() string            { return a.key("table") }
func (a attempt) heard() string            { return a.key("heard") }
func (a attempt) reply(card string) string { return a.key("reply", card) }
func (a attempt) shelf(rank int) string    { return a.key("shelf", strconv.Itoa(rank)) }

// An entry is one line of an attempt's log.
type entry struct {
	Card *JoinRequest `json:",omitempty"`
	Quit *quit        `json:",omitempty"`
	// Outsider is the rank of a process that has another token. Nobody vouches
	// for it, so it only adds a hint if that rank stays missing.
	Outsider *int `json:",omitempty"`
}

// A quit says that a rank will wait no longer.
type quit struct {
	Rank     int
	Waited   time.Duration
	Canceled bool
}

// A reply is the outcome, for one card.
type reply struct {
	Fault  *fault.Fault `json:",omitempty"`
	Reader *int         `json:",omitempty"` // the rank that reads the table for this card's host
}

// line returns an entry for the log. It also ends whatever line a stranger has begun.
func (a attempt) line(e entry) []byte {
	return append([]byte{'\n'}, append(a.secret.Sign(a.log(), encode(e)), '\n')...)
}

// maxLine is many times the longest card.
const maxLine = 16 << 10

// entries calls yield with those of a log that make sense. Of any that is not sealed for
// it, only the Outsider is left.
func (a attempt) entries(log []byte, yield func(entry)) {
	for line := range bytes.SplitSeq(log, []byte{'\n'}) {
		var e entry
		if len(line) <= auth.SignatureSize || len(line) > maxLine || json.Unmarshal(line[auth.SignatureSize:], &e) != nil {
			continue
		}
		if _, ok := a.secret.Verify(a.log(), line); !ok {
			e = entry{Outsider: e.Outsider}
		}
		yield(e)
	}
}

func encode[T entry | reply](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // these hold nothing that JSON cannot
	}
	return data
}

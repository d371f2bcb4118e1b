package env

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// TokenVariable holds a job's secret. No message may quote its value.
const TokenVariable = "ALLSUM_TOKEN"

// Settings are allsum's own variables, which mean the same under any launcher.
type Settings struct {
	Interface, Transport string
	Token                string
	Timeout, Silence     time.Duration
	FirstPort, LastPort  uint16
	CallSites            bool
}

// ReadSettings reads the settings from the variables that getenv returns.
// An error quotes the variable and its value.
func ReadSettings(getenv func(string) string) (s Settings, err error) {
	s.Interface = getenv("ALLSUM_INTERFACE")
	s.Transport = getenv("ALLSUM_TRANSPORT")
	s.Token = getenv(TokenVariable)
	if !ValidTransport(s.Transport) {
		return s, fmt.Errorf("ALLSUM_TRANSPORT=%q: want auto or tcp", s.Transport)
	}
	if s.CallSites, err = strconv.ParseBool(cmp.Or(strings.TrimSpace(getenv("ALLSUM_CALL_SITES")), "0")); err != nil {
		return s, fmt.Errorf("ALLSUM_CALL_SITES=%q: want 1 or 0", getenv("ALLSUM_CALL_SITES"))
	}
	if text := getenv("ALLSUM_PORTS"); text != "" {
		s.FirstPort, s.LastPort = portRange(text)
		if s.FirstPort == 0 {
			return s, fmt.Errorf("ALLSUM_PORTS=%q: want a range of ports, such as 29600-29699", text)
		}
	}
	if s.Timeout, err = duration(getenv, "ALLSUM_TIMEOUT"); err != nil {
		return s, err
	}
	s.Silence, err = duration(getenv, "ALLSUM_SILENCE")
	return s, err
}

// portRange reads "first-last", or "first:last" as iptables writes it, or one
// port. It returns zeros for anything else.
func portRange(text string) (first, last uint16) {
	from, to, isRange := strings.Cut(strings.Replace(text, ":", "-", 1), "-")
	if !isRange {
		to = from
	}
	a, errA := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	b, errB := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if errA != nil || errB != nil || a == 0 || a > b {
		return 0, 0
	}
	return uint16(a), uint16(b)
}

// ValidTransport reports whether a name is a valid value of ALLSUM_TRANSPORT.
func ValidTransport(name string) bool { return name == "" || name == "auto" || name == "tcp" }

func duration(getenv func(string) string, name string) (time.Duration, error) {
	text := cmp.Or(strings.TrimSpace(getenv(name)), "0")
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%s=%q: want seconds, or a duration such as 2m", name, getenv(name))
	}
	return d, nil
}

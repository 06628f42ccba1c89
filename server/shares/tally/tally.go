// Package tally is the channel on which a worker asks the supervisor for memory and for turns on its cards, and says what
// it has used. Each packet is one JSON value: first the supervisor's Grant, then Messages and their Answers.
package tally

import (
	"encoding/json"
	"net"
	"time"
)

// The most bytes in a packet.
const (
	MaxMessage = 512
	maxGrant   = 128 << 10
)

// Grant is what a session may use.
type Grant struct {
	Limited bool   // it has a share, or its tenant has limits
	Cards   []Card // by the worker's ordinals
}

// Card is one of a session's cards.
type Card struct {
	Memory uint64 // the size that the program sees
	Capped bool   // work needs a turn
}

// Op says what a Message is about.
type Op int

// The operations. Memory is known if the worker could tell its size beforehand, and otherwise measured.
const (
	Charge       Op = iota + 1 // take Bytes of known memory if there is room, or give back a negative number
	Measure                    // the card's free memory fell by Bytes in the last Time; OK unless that passed a limit
	OpenContext                // the session has a new context, and the driver counts Bytes of the card as used
	CloseContext               // a context has gone, and with it Bytes of measured memory
	Pin                        // like Charge, for page-locked host memory
	Room                       // how many more bytes the session may have
	Leave                      // the worker is about to exit
	AskTurn                    // answered when the session may give the card work, with the turn's length
	EndTurn                    // the turn is over, and its work took Time
	Spend                      // work outside a turn took Time
	Received                   // Bytes more have come from the client
	Sent                       // and have gone to it
)

// Message goes from the worker to the supervisor. One without a tag gets no answer.
type Message struct {
	Op    Op
	Tag   uint64        `json:",omitempty"`
	Card  int           `json:",omitempty"`
	Bytes int64         `json:",omitempty"`
	Time  time.Duration `json:",omitempty"`
}

// Answer goes back under a Message's tag.
type Answer struct {
	Tag    uint64
	OK     bool          `json:",omitempty"`
	Capped bool          `json:",omitempty"` // work on the card needs a turn from now on
	Barred bool          `json:",omitempty"` // the card has been reserved since the session began
	Bytes  int64         `json:",omitempty"`
	Time   time.Duration `json:",omitempty"`
}

// Write sends one packet.
func Write(conn net.Conn, value any) error {
	packet, err := json.Marshal(value)
	if err == nil {
		_, err = conn.Write(packet)
	}
	return err
}

// Read receives one packet, which must fit the buffer.
func Read(conn net.Conn, buffer []byte, value any) error {
	n, err := conn.Read(buffer)
	if err != nil {
		return err
	}
	return json.Unmarshal(buffer[:n], value)
}

package tally

import (
	"fmt"
	"net"
	"sync"
)

// Client is a worker's end. Once the supervisor has gone, every answer is a refusal.
//
// Whoever waits for an answer reads it.
type Client struct {
	Grant
	conn   net.Conn
	buffer chan []byte // held by the one that is reading

	mu      sync.Mutex
	lastTag uint64
	waiting map[uint64]chan Answer
}

// NewClient reads the grant from conn.
func NewClient(conn net.Conn) (*Client, error) {
	c := &Client{conn: conn, buffer: make(chan []byte, 1), waiting: map[uint64]chan Answer{}}
	if err := Read(conn, make([]byte, maxGrant), &c.Grant); err != nil {
		return nil, fmt.Errorf("reading the session's share: %w", err)
	}
	c.buffer <- make([]byte, MaxMessage)
	return c, nil
}

// Tell sends a message without waiting.
func (c *Client) Tell(m Message) { _ = Write(c.conn, m) } // a failure shows in reading

// Ask sends a message and waits for its answer.
func (c *Client) Ask(m Message) Answer {
	answer := make(chan Answer, 1)
	c.mu.Lock()
	c.lastTag++
	m.Tag, c.waiting[c.lastTag] = c.lastTag, answer
	c.mu.Unlock()
	c.Tell(m)
	select {
	case a := <-answer:
		return a
	case buffer := <-c.buffer:
		defer func() { c.buffer <- buffer }()
		for len(answer) == 0 {
			var a Answer
			if Read(c.conn, buffer, &a) != nil {
				a = Answer{Tag: m.Tag}
			}
			c.deliver(a)
		}
		return <-answer
	}
}

func (c *Client) deliver(a Answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if asker := c.waiting[a.Tag]; asker != nil {
		delete(c.waiting, a.Tag)
		asker <- a
	}
}

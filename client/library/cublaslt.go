package library

type ltThread struct{}

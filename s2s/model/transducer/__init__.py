"""The edit transducer: it walks through the source, and deletes, copies, inserts or substitutes as it goes."""

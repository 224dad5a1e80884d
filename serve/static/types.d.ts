// The shapes that the page's modules share. docs/api.md has the service's answers.

type Json = { [name: string]: any };
/** The parameters in the page's address. */
type Address = { [name: string]: string };
type Child = Node | string | false | null | undefined;
/** What a view shows, for the parameters in the address. */
type View = (address: Address) => Promise<Child[]>;
type Box = [number, number, number, number];

interface Item {
  id: string;
  score?: number;
  novelty?: number;
  metadata?: Json;
  /** Shown in place of the metadata. */
  note?: string;
}

interface Field {
  name: string;
  images: number;
  distinct: number;
  values: unknown[];
}

interface JSON {
  rawJSON?(text: string): object;
  isRawJSON?(value: unknown): boolean;
}
